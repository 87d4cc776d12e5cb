AC_PREREQ([2.69])
AC_INIT([sluice], [0.2.0])
AC_CONFIG_SRCDIR([prov/sluice/src/route/route.h])
AC_CONFIG_AUX_DIR([config])
AC_CONFIG_MACRO_DIR([config])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.13 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static pic-only])

AC_ARG_WITH([libfabric],
	[AS_HELP_STRING([--with-libfabric=DIR], [build against the libfabric installed under DIR])])
AS_CASE([$with_libfabric], [""|yes], [],
	[no], [AC_MSG_ERROR([sluice is a libfabric provider and cannot be built without it])],
	[AS_IF([test ! -f "$with_libfabric/include/rdma/fabric.h"],
		[AC_MSG_ERROR([$with_libfabric/include/rdma/fabric.h is missing; give --with-libfabric the prefix that libfabric was installed under])])
	 libfabric_prefix=$(cd "$with_libfabric" && pwd)
	 CPPFLAGS="-isystem $with_libfabric/include $CPPFLAGS"
	 LDFLAGS="-L$with_libfabric/lib -L$with_libfabric/lib64 $LDFLAGS"])
AC_CHECK_HEADER([rdma/providers/fi_prov.h], [],
	[AC_MSG_ERROR([libfabric 1.17 or later is needed; install libfabric-dev (Debian) or libfabric-devel (Rocky), or use --with-libfabric=DIR])])

AC_DEFINE_UNQUOTED([SLUICE_LIBFABRIC_PREFIX], ["$libfabric_prefix"],
	[Where the sluice command looks for libfabric first, or empty.])

dnl libfabric looks only in a folder beside itself, so a system-wide installation goes there.
libfabric_providerdir='${libdir}/libfabric'
for file in "$($CC -print-file-name=libfabric.so)" \
	${libfabric_prefix:+"$libfabric_prefix/lib/libfabric.so" "$libfabric_prefix/lib64/libfabric.so"}; do
	AS_IF([test -f "$file"], [libfabric_providerdir=$(cd "$(dirname "$file")" && pwd -P)/libfabric])
done
AC_SUBST([libfabric_providerdir])
AC_ARG_WITH([providerdir],
	[AS_HELP_STRING([--with-providerdir=DIR],
		[install the provider in DIR @<:@libfabric's own folder; with --prefix, LIBDIR/libfabric@:>@])],
	[providerdir=$withval],
	[AS_CASE([$prefix,$exec_prefix,$libdir],
		['NONE,NONE,${exec_prefix}/lib'|'/usr,NONE,${exec_prefix}/lib'], [providerdir=$libfabric_providerdir],
		[providerdir='${libdir}/libfabric'])])
AS_CASE([$providerdir], [/*|\$*], [], [AC_MSG_ERROR([--with-providerdir needs an absolute path])])
AC_SUBST([providerdir])

AC_ARG_WITH([verbs],
	[AS_HELP_STRING([--without-verbs], [build only the UDP and shared-memory transports])])
AS_IF([test "x$with_verbs" != xno],
	[AC_CHECK_HEADER([infiniband/verbs.h], [],
		[AC_MSG_ERROR([libibverbs is needed; install libibverbs-dev (Debian) or rdma-core-devel (Rocky), or use --without-verbs])])
	 AC_SEARCH_LIBS([dlopen], [dl])
	 AC_DEFINE([HAVE_VERBS], [1], [Define to build the verbs link.])
	 AC_SUBST([VERBS_LIBS], [-libverbs])])
AM_CONDITIONAL([HAVE_VERBS], [test "x$with_verbs" != xno])

AC_CHECK_HEADER([cmocka.h], [have_cmocka=yes], [have_cmocka=no],
	[#include <setjmp.h>
	 #include <stdarg.h>
	 #include <stddef.h>])
AM_CONDITIONAL([HAVE_CMOCKA], [test "x$have_cmocka" = xyes])

AC_ARG_ENABLE([debug], [AS_HELP_STRING([--enable-debug], [check internal invariants (for tests)])])
AS_IF([test "x$enable_debug" != xyes], [AC_DEFINE([NDEBUG], [1], [Define to drop assertions.])])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "x$enable_werror" = xyes], [AC_SUBST([WERROR], [-Werror])])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
