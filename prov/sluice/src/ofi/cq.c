/* Completion queues. */
#include <stdlib.h>

#include "ofi/status_server.h"
#include "ofi/wait.h"

/* A read that finds completions waiting makes progress only once in this many reads. */
#define READS_PER_PROGRESS 64

static struct sluice_cq *cq_of(struct fid *fid)
{
	return container_of(fid, struct sluice_cq, fid.fid);
}

static fi_addr_t source_of(const struct sluice_op *op)
{
	if (!op->engine || !op->source)
		return FI_ADDR_NOTAVAIL;
	return sluice_av_find(container_of(op->engine, struct sluice_ep, engine)->av, op->source);
}

/* Each entry format is a prefix of the next larger one, so one memcpy serves them all. */
static SLUICE_INLINE ssize_t take(struct sluice_domain *domain, struct sluice_cq *cq, char *buf,
				  size_t entry_size, size_t count, fi_addr_t *sources)
{
	struct sluice_op *op = sluice_comp_queue_first(&cq->comp_queue);
	size_t taken = 0;

	if (!op || unlikely(op->marks & SLUICE_MARK_FAILED))
		return op ? -FI_EAVAIL : -FI_EAGAIN;
	if (unlikely(!count))
		return 0;
	do {
		memcpy(buf + taken * entry_size, &op->entry, entry_size);
		if (sources)
			sources[taken] = source_of(op);
		domain->just_received = op->kind == SLUICE_OP_RECV;
		sluice_comp_queue_drop(&domain->pools, op);
	} while (++taken < count && (op = sluice_comp_queue_first(&cq->comp_queue)) &&
		 likely(!(op->marks & SLUICE_MARK_FAILED)));
	return (ssize_t)taken;
}

/* Makes the progress that a read calls for. Returns whether it polled and found nothing. */
static SLUICE_INLINE bool poll_for_read(struct sluice_domain *domain, struct sluice_cq *cq,
					size_t count)
{
	bool just_received = domain->just_received;

	domain->just_received = false;
	if (unlikely(!count))
		return !sluice_domain_progress(domain);
	if (!sluice_list_empty(&cq->comp_queue.ops))
		return !(++cq->reads % READS_PER_PROGRESS) && !sluice_domain_progress(domain);
	/*
	 * MPIs read until the queue is empty. Polling in that last read would only delay the
	 * message that was just received.
	 */
	if (just_received && !sluice_domain_reviews_due(domain, SLUICE_REVIEWS_MISSED_WHEN_AWAY))
		return false;
	return !sluice_domain_progress(domain);
}

static SLUICE_NOINLINE ssize_t cq_readfrom(struct fid_cq *fid, void *buf, size_t count,
					   fi_addr_t *sources)
{
	struct sluice_cq *cq = cq_of(&fid->fid);
	struct sluice_domain *domain = cq->wait.domain;
	ssize_t result;
	bool idle;

	sluice_lock(&domain->lock);
	if (domain->traced)
		sluice_domain_trace_poll_begin(domain);
	idle = poll_for_read(domain, cq, count);
	if (domain->traced)
		sluice_domain_trace_poll_end(domain);
	result = take(domain, cq, buf, cq->entry_size, count, sources);
	sluice_domain_unlock_idle(domain, idle && result < 0);
	return result;
}

static ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count)
{
	return cq_readfrom(fid, buf, count, NULL);
}

/* The fast path for FI_CQ_FORMAT_TAGGED, which MPIs use, in a domain that is not traced. */
static ssize_t cq_read_tagged(struct fid_cq *fid, void *buf, size_t count)
{
	struct sluice_cq *cq = cq_of(&fid->fid);
	struct sluice_domain *domain = cq->wait.domain;
	ssize_t result;

	if (unlikely(!sluice_trylock_biased(&domain->lock)))
		return cq_read(fid, buf, count);
	if (unlikely(domain->oversubscribed)) {
		sluice_domain_unlock_biased(domain);
		return cq_read(fid, buf, count);
	}
	poll_for_read(domain, cq, count);
	result = take(domain, cq, buf, sizeof(struct fi_cq_tagged_entry), count, NULL);
	sluice_domain_unlock_biased(domain);
	return result;
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
	struct sluice_cq *cq = cq_of(&fid->fid);
	ssize_t result = -FI_EAGAIN;
	struct sluice_op *op;

	sluice_lock(&cq->wait.domain->lock);
	op = sluice_comp_queue_first(&cq->comp_queue);
	if (op && op->marks & SLUICE_MARK_FAILED) {
		memcpy(entry, &op->entry, sizeof(op->entry));
		entry->olen = op->olen;
		entry->err = -op->err;
		entry->prov_errno = -op->err;
		if (!entry->err_data_size)
			entry->err_data = NULL;
		entry->err_data_size = 0;
		sluice_comp_queue_drop(&cq->wait.domain->pools, op);
		result = 1;
	}
	sluice_domain_unlock(cq->wait.domain);
	return result;
}

struct waiter {
	struct sluice_cq *cq;
	unsigned int signals; /* cq->signals when the wait began */
};

static bool cq_ready(const struct sluice_cq *cq)
{
	return cq->signalled || !sluice_list_empty(&cq->comp_queue.ops);
}

static bool wait_is_over(void *argument)
{
	const struct waiter *waiter = argument;

	return cq_ready(waiter->cq) || waiter->cq->signals != waiter->signals;
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources,
			    const void *cond, int timeout_ms)
{
	struct sluice_cq *cq = cq_of(&fid->fid);
	ssize_t result;

	sluice_lock(&cq->wait.domain->lock);
	if (unlikely(cq->wait.domain->traced))
		sluice_domain_trace_poll_begin(cq->wait.domain);
	cq->waiters++;
	sluice_domain_wait(cq->wait.domain, &cq->wait, wait_is_over,
			   &(struct waiter){ cq, cq->signals }, timeout_ms);
	cq->waiters--;
	if (unlikely(cq->wait.domain->traced))
		sluice_domain_trace_poll_end(cq->wait.domain);
	result = take(cq->wait.domain, cq, buf, cq->entry_size, count, sources);
	if (result == -FI_EAGAIN)
		cq->signalled = false;
	sluice_domain_unlock(cq->wait.domain);
	return result;
}

static ssize_t cq_sread(struct fid_cq *fid, void *buf, size_t count, const void *cond,
			int timeout_ms)
{
	return cq_sreadfrom(fid, buf, count, NULL, cond, timeout_ms);
}

static int cq_signal(struct fid_cq *fid)
{
	struct sluice_cq *cq = cq_of(&fid->fid);

	sluice_lock(&cq->wait.domain->lock);
	if (cq->waiters)
		cq->signals++;
	else
		cq->signalled = true;
	sluice_wait_signal_raise(&cq->comp_queue.wait_signal);
	sluice_domain_unlock(cq->wait.domain);
	return 0;
}

/* fi_cq_signal() ends only one wait, even if the application sleeps on the descriptor itself. */
static bool cq_ready_once(void *argument)
{
	bool ready = cq_ready(argument);

	((struct sluice_cq *)argument)->signalled = false;
	return ready;
}

int sluice_cq_trywait(struct fid *fid)
{
	return sluice_waitable_try(&cq_of(fid)->wait, cq_ready_once, cq_of(fid));
}

static const char *cq_strerror(struct fid_cq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	return sluice_describe_error(prov_errno, buf, len);
}

static void cq_raise(struct sluice_wait_signal *wait_signal)
{
	sluice_waitable_raise(
		&container_of(wait_signal, struct sluice_cq, comp_queue.wait_signal)->wait);
}

static int cq_control(struct fid *fid, int command, void *argument)
{
	return sluice_waitable_control(&cq_of(fid)->wait, command, argument);
}

static int cq_close(struct fid *fid)
{
	struct sluice_cq *cq = cq_of(fid);
	struct sluice_domain *domain = cq->wait.domain;
	struct sluice_op *op;

	if (sluice_domain_inherited(domain))
		return 0;
	if (cq->wait.users)
		return -FI_EBUSY;
	sluice_lock(&domain->lock);
	while ((op = sluice_comp_queue_first(&cq->comp_queue)))
		sluice_comp_queue_drop(&domain->pools, op);
	sluice_domain_unlock(domain);
	sluice_waitable_free(&cq->wait);
	domain->users--;
	free(cq);
	return 0;
}

static struct fi_ops cq_fid_ops = SLUICE_FID_OPS(cq_close, SLUICE_NOSYS, cq_control);

static const struct fi_ops_cq cq_ops = {
	.size = sizeof(struct fi_ops_cq),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = cq_strerror,
};

int sluice_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **fid,
		   void *context)
{
	static const size_t entry_sizes[] = {
		[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	struct sluice_cq *cq;
	int err;

	if (!attr || (size_t)attr->format >= ARRAY_SIZE(entry_sizes))
		return -FI_EINVAL;
	if (attr->flags & ~FI_AFFINITY)
		return -FI_EBADFLAGS;
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	err = sluice_waitable_init(&cq->wait, container_of(domain, struct sluice_domain, fid),
				   &cq->comp_queue.wait_signal, attr->wait_obj);
	if (err) {
		free(cq);
		return err;
	}
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	cq->fid.fid = (struct fid){ FI_CLASS_CQ, context, &cq_fid_ops };
	cq->fid.ops = &cq->ops;
	cq->ops = cq_ops;
	if (attr->format == FI_CQ_FORMAT_TAGGED && !cq->wait.domain->traced)
		cq->ops.read = cq_read_tagged;
	cq->entry_size = entry_sizes[attr->format];
	cq->wait.interruptible = true;
	cq->comp_queue.wait_signal.raise = cq_raise;
	sluice_list_init(&cq->comp_queue.ops);
	cq->wait.domain->users++;
	*fid = &cq->fid;
	return 0;
}
