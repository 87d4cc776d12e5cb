/* The ways in which a program can give a buffer new pages. */
#pragma once

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define WRITABLE (PROT_READ | PROT_WRITE)

struct buffer {
	char *base;
	size_t len; /* whole pages */
	int fd;
};

struct way {
	const char *name;
	void (*make)(struct buffer *buffer);
	void (*replace)(struct buffer *buffer); /* keeps the address */
	void (*drop)(struct buffer *buffer);
	bool cacheable;
};

#define must(condition)                     \
	do {                                \
		if (!(condition)) {         \
			perror(#condition); \
			abort();            \
		}                           \
	} while (0)

static void make_anonymous(struct buffer *buffer)
{
	buffer->base = mmap(NULL, buffer->len, WRITABLE, ANONYMOUS, -1, 0);
	must(buffer->base != MAP_FAILED);
}

static void make_file(struct buffer *buffer, int sharing)
{
	buffer->fd = memfd_create("buffer", MFD_CLOEXEC);
	must(buffer->fd >= 0 && !ftruncate(buffer->fd, buffer->len));
	buffer->base = mmap(NULL, buffer->len, WRITABLE, sharing, buffer->fd, 0);
	must(buffer->base != MAP_FAILED);
}

static void make_shared_file(struct buffer *buffer)
{
	make_file(buffer, MAP_SHARED);
}

static void make_private_file(struct buffer *buffer)
{
	make_file(buffer, MAP_PRIVATE);
}

/* Leaves malloc() enough that it does not move the break, which the buffer must stay next to. */
static void make_at_break(struct buffer *buffer)
{
	void *volatile spare;

	mallopt(M_TRIM_THRESHOLD, 1 << 30);
	mallopt(M_MMAP_THRESHOLD, 32 << 20);
	spare = malloc(16 << 20);
	free(spare);
	sbrk((intptr_t)(-(uintptr_t)sbrk(0) % (uintptr_t)getpagesize()));
	buffer->base = sbrk((intptr_t)buffer->len);
	must(buffer->base != (void *)-1);
}

static void drop_mapping(struct buffer *buffer)
{
	must(!munmap(buffer->base, buffer->len));
}

static void drop_file(struct buffer *buffer)
{
	drop_mapping(buffer);
	close(buffer->fd);
}

static void drop_at_break(struct buffer *buffer)
{
	must(sbrk(0) == buffer->base + buffer->len && !brk(buffer->base));
}

static void by_map_fixed(struct buffer *buffer)
{
	must(mmap(buffer->base, buffer->len, WRITABLE, ANONYMOUS | MAP_FIXED, -1, 0) ==
	     buffer->base);
}

static void by_munmap(struct buffer *buffer)
{
	drop_mapping(buffer);
	by_map_fixed(buffer);
}

static void by_one_page(struct buffer *buffer)
{
	size_t page = (size_t)getpagesize();

	by_munmap(&(struct buffer){ .base = buffer->base + buffer->len - page, .len = page });
}

static void move(struct buffer *from, struct buffer *to)
{
	must(mremap(from->base, from->len, to->len, MREMAP_MAYMOVE | MREMAP_FIXED, to->base) ==
	     to->base);
}

static void by_mremap_away(struct buffer *buffer)
{
	struct buffer other = { .len = buffer->len };

	make_anonymous(&other);
	move(buffer, &other);
	by_map_fixed(buffer);
	drop_mapping(&other);
}

static void by_mremap_onto(struct buffer *buffer)
{
	struct buffer other = { .len = buffer->len };

	make_anonymous(&other);
	move(&other, buffer);
}

static void by_dontneed(struct buffer *buffer)
{
	must(!madvise(buffer->base, buffer->len, MADV_DONTNEED));
}

static void by_brk(struct buffer *buffer)
{
	drop_at_break(buffer);
	must(sbrk((intptr_t)buffer->len) == buffer->base);
}

static void by_system_call(struct buffer *buffer)
{
	must(!syscall(SYS_munmap, buffer->base, buffer->len));
	must(syscall(SYS_mmap, buffer->base, buffer->len, WRITABLE, ANONYMOUS | MAP_FIXED, -1,
		     0L) == (long)buffer->base);
}

static void *replace_in_thread(void *buffer)
{
	by_map_fixed(buffer);
	return NULL;
}

static void by_thread(struct buffer *buffer)
{
	pthread_t thread;

	must(!pthread_create(&thread, NULL, replace_in_thread, buffer));
	pthread_join(thread, NULL);
}

/* The kernel reports no event for this one. */
static void by_shmat(struct buffer *buffer)
{
	int id = shmget(IPC_PRIVATE, buffer->len, 0600);

	must(id >= 0 && shmat(id, buffer->base, SHM_REMAP) == buffer->base);
	shmctl(id, IPC_RMID, NULL);
}

static void by_hole(struct buffer *buffer)
{
	must(!fallocate(buffer->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, buffer->len));
}

static void by_truncation(struct buffer *buffer)
{
	must(!ftruncate(buffer->fd, 0) && !ftruncate(buffer->fd, buffer->len));
}

static const struct way ways[] = {
	{ "munmap", make_anonymous, by_munmap, drop_mapping, true },
	{ "MAP_FIXED", make_anonymous, by_map_fixed, drop_mapping, true },
	{ "one-page", make_anonymous, by_one_page, drop_mapping, true },
	{ "mremap-away", make_anonymous, by_mremap_away, drop_mapping, true },
	{ "mremap-onto", make_anonymous, by_mremap_onto, drop_mapping, true },
	{ "MADV_DONTNEED", make_anonymous, by_dontneed, drop_mapping, true },
	{ "brk", make_at_break, by_brk, drop_at_break, true },
	{ "system-call", make_anonymous, by_system_call, drop_mapping, true },
	{ "thread", make_anonymous, by_thread, drop_mapping, true },
	{ "shmat", make_anonymous, by_shmat, drop_mapping, true },
	{ "shared-file", make_shared_file, by_hole, drop_file, false },
	{ "private-file", make_private_file, by_truncation, drop_file, false },
};
