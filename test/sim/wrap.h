/* Defines what the linker's --wrap calls in place of `name`. The original is real_`name`. */
#pragma once

#define SIM_WRAP(type, name, parameters)                         \
	type real_##name parameters __asm__("__real_" #name);    \
	type watched_##name parameters __asm__("__wrap_" #name); \
	type watched_##name parameters
