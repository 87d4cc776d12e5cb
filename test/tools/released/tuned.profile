sluice-profile 1
# For arrivals on 2 ranks. Use it with FI_SLUICE_PROFILE=FILE.
# Replayed 85 of 85 messages: 12.4 ms a rank inside sluice, where the trace has 10.3 ms.
# Predicted gain: 23.7% of the time inside sluice, against the traced run.
# Against a fixed sender-initiated rendezvous: 23.7%.

# from to     tag                bytes             protocol
1      0      0x1                262144-524287     auto     # 20 traced, 100% by read
*      *      0x1                262144-524287     eager    # 40 traced, 100% by read
1      0      0x2                262144-524287     auto     # 20 traced, 100% by read
*      *      0x2                262144-524287     eager    # 40 traced, 100% by read
