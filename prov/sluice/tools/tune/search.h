/* Looks for the protocols under which a replay spends least time inside the provider. */
#pragma once

#include "tune/classes.h"

/* Time inside the provider, over the ranks and the stretches that were replayed. */
struct sluice_forecast {
	double traced_ns;     /* measured */
	double replayed_ns;   /* modelled, with the traced protocols */
	double rendezvous_ns; /* with a sender-initiated rendezvous throughout; 0 if that hangs */
	double tuned_ns;
	size_t messages;
	bool cut_short; /* more effort might find more */
};

/* Leaves its plan in the classes' rules. A plan that gains too little is left empty. */
struct sluice_forecast sluice_tune_search(struct sluice_classes *classes, size_t effort);

/* The share of the time that `tuned_ns` saves against `other_ns`. */
double sluice_forecast_gain(const struct sluice_forecast *forecast, double other_ns);
