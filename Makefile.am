ACLOCAL_AMFLAGS = -I config
AM_CPPFLAGS = -D_GNU_SOURCE -include config.h -I$(srcdir)/prov/sluice/src -I$(srcdir)/include
# Packing neighbouring fields into vectors only lengthens the short paths.
AM_CFLAGS = -std=gnu11 -pthread -fvisibility=hidden -fno-strict-aliasing -fno-tree-slp-vectorize \
	-Wall -Wextra -Wno-unused-parameter -Wshadow -Wmissing-prototypes $(WERROR)

bin_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
TESTS =
CLEANFILES =
EXTRA_DIST = autogen.sh README.md CONTRIBUTING.md

# Everything below ofi/, which the provider, the sluice command and the tests all link.
noinst_LTLIBRARIES = libsluice-core.la
libsluice_core_la_SOURCES =
libsluice_core_la_LIBADD = $(VERBS_LIBS)

include prov/sluice/src/base/Makefile.include
include prov/sluice/src/mem/Makefile.include
include prov/sluice/src/link/Makefile.include
include prov/sluice/src/route/Makefile.include
include prov/sluice/src/route/credit/Makefile.include
include prov/sluice/src/route/rc/Makefile.include
include prov/sluice/src/proto/Makefile.include
include prov/sluice/src/ofi/Makefile.include
include prov/sluice/tools/Makefile.include
include man/Makefile.include
include contrib/packaging/Makefile.include
include examples/Makefile.include
include bench/Makefile.include
include test/Makefile.include
