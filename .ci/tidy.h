/* What clang-tidy reads first, so that its analyser knows which paths end. */
#pragma once

#undef NDEBUG

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* A failed cmocka assertion leaves the test. */
#undef assert_true
#undef assert_false
#undef assert_non_null
#undef assert_null
#undef assert_int_equal
#undef fail
#define assert_true(c) ((c) ? (void)0 : __builtin_trap())
#define assert_false(c) assert_true(!(c))
#define assert_non_null(p) assert_true(p)
#define assert_null(p) assert_true(!(p))
#define assert_int_equal(a, b) assert_true((uintmax_t)(a) == (uintmax_t)(b))
#define fail() __builtin_trap()
