/*
 * Completion queues. Each endpoint keeps its own completions, in its binding to the queue, so that
 * reporting one takes no lock but the endpoint's.
 */
#include <stdlib.h>

#include "ofi/poll_set.h"

/* A read that finds completions waiting makes progress only once in this many reads. */
#define READS_PER_PROGRESS 64

static struct sluice_cq *cq_of(struct fid *fid)
{
	return container_of(fid, struct sluice_cq, fid.fid);
}

static fi_addr_t source_of(const struct sluice_binding *binding, const struct sluice_op *op)
{
	if (!op->source || !binding->open)
		return FI_ADDR_NOTAVAIL;
	return sluice_av_find(binding->ep->av, op->source);
}

/* Each entry format is a prefix of the next larger one, so one memcpy serves them all. */
static SLUICE_INLINE ssize_t take(struct sluice_ep *ep, struct sluice_binding *binding, char *buf,
				  size_t entry_size, size_t count, fi_addr_t *sources)
{
	struct sluice_op *op = sluice_comp_queue_first(&binding->comp_queue);
	size_t taken = 0;

	if (!op || unlikely(op->marks & SLUICE_MARK_FAILED))
		return op ? -FI_EAVAIL : -FI_EAGAIN;
	if (unlikely(!count))
		return 0;
	do {
		memcpy(buf + taken * entry_size, &op->entry, entry_size);
		if (sources)
			sources[taken] = source_of(binding, op);
		ep->just_received = op->kind == SLUICE_OP_RECV;
		sluice_comp_queue_drop(&ep->pools, op);
	} while (++taken < count && (op = sluice_comp_queue_first(&binding->comp_queue)) &&
		 likely(!(op->marks & SLUICE_MARK_FAILED)));
	return (ssize_t)taken;
}

/* Makes the progress that a read calls for. Returns whether it polled and found nothing. */
static SLUICE_INLINE bool poll_for_read(struct sluice_ep *ep, struct sluice_binding *binding,
					size_t count)
{
	bool just_received = ep->just_received;

	ep->just_received = false;
	if (unlikely(!count))
		return !sluice_ep_progress(ep);
	if (!sluice_list_empty(&binding->comp_queue.ops))
		return !(++binding->reads % READS_PER_PROGRESS) && !sluice_ep_progress(ep);
	/*
	 * MPIs read until the queue is empty. Polling in that last read would only delay the
	 * message that was just received.
	 */
	if (just_received && !sluice_ep_reviews_due(ep, SLUICE_REVIEWS_MISSED_WHEN_AWAY))
		return false;
	return !sluice_ep_progress(ep);
}

static void trace_poll(struct sluice_ep *ep, bool begins)
{
	if (!ep->engine.trace)
		return;
	if (begins)
		sluice_trace_poll_begin(ep->engine.trace);
	else
		sluice_trace_poll_end(ep->engine.trace, ep->oversubscribed);
}

static void free_if_spent(struct sluice_cq *cq, struct sluice_binding *binding)
{
	if (!binding->open && binding != cq->first && sluice_list_empty(&binding->comp_queue.ops))
		sluice_binding_free(binding);
}

/*
 * Takes completions from each endpoint in turn, after polling it unless `idle` is NULL. The next
 * read starts after the endpoint that filled the buffer, so that a busy one starves no other.
 */
static ssize_t take_all(struct sluice_cq *cq, char *buf, size_t count, fi_addr_t *sources,
			bool *idle)
{
	struct sluice_binding *binding;
	size_t taken = 0;

	sluice_list_for_each_safe(&cq->set.bindings, binding, in_set) {
		struct sluice_ep *ep = binding->ep;
		ssize_t result;

		sluice_lock(&ep->lock);
		if (idle && ep->enabled && binding->open) {
			trace_poll(ep, true);
			*idle &= poll_for_read(ep, binding, count);
			trace_poll(ep, false);
			cq->set.oversubscribed = ep->oversubscribed;
		}
		result = take(ep, binding, buf + taken * cq->entry_size, cq->entry_size,
			      count - taken, sources ? sources + taken : NULL);
		sluice_ep_unlock(ep);
		if (result == -FI_EAGAIN)
			continue;
		taken += result > 0 ? result : 0;
		if (result < 0 || taken == count) {
			sluice_list_remove(&cq->set.bindings);
			sluice_list_prepend(&binding->in_set, &cq->set.bindings);
		}
		free_if_spent(cq, binding);
		if (result < 0 || taken == count)
			return taken ? (ssize_t)taken : result;
	}
	return taken ? (ssize_t)taken : -FI_EAGAIN;
}

static SLUICE_NOINLINE ssize_t cq_readfrom(struct fid_cq *fid, void *buf, size_t count,
					   fi_addr_t *sources)
{
	struct sluice_cq *cq = cq_of(&fid->fid);
	bool idle = true;
	ssize_t result;

	sluice_lock(&cq->set.lock);
	result = take_all(cq, buf, count, sources, &idle);
	sluice_poll_set_unlock_idle(&cq->set, idle && result < 0);
	return result;
}

static ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count)
{
	return cq_readfrom(fid, buf, count, NULL);
}

/*
 * Fast path for a queue of one untraced endpoint. It leaves out the queue's own lock, and copies
 * entries of a constant size.
 */
static SLUICE_INLINE ssize_t read_sole(struct fid_cq *fid, void *buf, size_t count,
				       size_t entry_size)
{
	struct sluice_binding *binding = cq_of(&fid->fid)->first;
	struct sluice_ep *ep = likely(binding) ? binding->ep : NULL;
	ssize_t result;
	bool idle;

	if (unlikely(!binding || !sluice_trylock_biased(&ep->lock)))
		return cq_read(fid, buf, count);
	if (unlikely(!binding->sole)) {
		sluice_unlock_biased(&ep->lock);
		return cq_read(fid, buf, count);
	}
	idle = poll_for_read(ep, binding, count);
	result = take(ep, binding, buf, entry_size, count, NULL);
	if (unlikely(ep->oversubscribed))
		sluice_ep_unlock_idle(ep, idle && result < 0);
	else
		sluice_ep_unlock_biased(ep);
	return result;
}

/* The MPIs' formats: for messages, and for Open MPI's windows. */
static ssize_t cq_read_tagged(struct fid_cq *fid, void *buf, size_t count)
{
	return read_sole(fid, buf, count, sizeof(struct fi_cq_tagged_entry));
}

static ssize_t cq_read_context(struct fid_cq *fid, void *buf, size_t count)
{
	return read_sole(fid, buf, count, sizeof(struct fi_cq_entry));
}

static bool take_error(struct sluice_binding *binding, struct fi_cq_err_entry *entry)
{
	struct sluice_op *op = sluice_comp_queue_first(&binding->comp_queue);

	if (!op || !(op->marks & SLUICE_MARK_FAILED))
		return false;
	memcpy(entry, &op->entry, sizeof(op->entry));
	entry->olen = op->olen;
	entry->err = -op->err;
	entry->prov_errno = -op->err;
	if (!entry->err_data_size)
		entry->err_data = NULL;
	entry->err_data_size = 0;
	sluice_comp_queue_drop(&binding->ep->pools, op);
	return true;
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
	struct sluice_cq *cq = cq_of(&fid->fid);
	struct sluice_binding *binding;
	bool found = false;

	sluice_lock(&cq->set.lock);
	sluice_list_for_each(&cq->set.bindings, binding, in_set) {
		sluice_lock(&binding->ep->lock);
		found = take_error(binding, entry);
		sluice_unlock(&binding->ep->lock);
		if (found) {
			free_if_spent(cq, binding);
			break;
		}
	}
	sluice_unlock(&cq->set.lock);
	return found ? 1 : -FI_EAGAIN;
}

struct waiter {
	struct sluice_cq *cq;
	unsigned int signals; /* cq->signals when the wait began */
};

static bool cq_ready(const struct sluice_cq *cq)
{
	struct sluice_binding *binding;
	bool ready = cq->signalled;

	sluice_list_for_each(&cq->set.bindings, binding, in_set) {
		sluice_lock(&binding->ep->lock);
		ready |= !sluice_list_empty(&binding->comp_queue.ops);
		sluice_unlock(&binding->ep->lock);
	}
	return ready;
}

static bool wait_is_over(void *argument)
{
	const struct waiter *waiter = argument;

	return cq_ready(waiter->cq) || waiter->cq->signals != waiter->signals;
}

static void trace_wait(struct sluice_cq *cq, bool begins)
{
	struct sluice_binding *binding;

	if (!cq->domain->settings.trace)
		return;
	sluice_list_for_each(&cq->set.bindings, binding, in_set) {
		sluice_lock(&binding->ep->lock);
		if (binding->open && binding->ep->enabled)
			trace_poll(binding->ep, begins);
		sluice_unlock(&binding->ep->lock);
	}
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources,
			    const void *cond, int timeout_ms)
{
	struct sluice_cq *cq = cq_of(&fid->fid);
	struct waiter waiter;
	ssize_t result;
	bool ready;

	sluice_lock(&cq->set.lock);
	waiter = (struct waiter){ cq, cq->signals };
	trace_wait(cq, true);
	cq->waiters++;
	/* The fast path takes no lock of the queue's, so it may get the completion first. */
	do {
		ready = sluice_poll_set_wait(&cq->set, wait_is_over, &waiter, timeout_ms);
		result = take_all(cq, buf, count, sources, NULL);
	} while (result == -FI_EAGAIN && ready && timeout_ms < 0 && !cq->signalled &&
		 cq->signals == waiter.signals);
	cq->waiters--;
	trace_wait(cq, false);
	if (result == -FI_EAGAIN)
		cq->signalled = false;
	sluice_unlock(&cq->set.lock);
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

	sluice_lock(&cq->set.lock);
	if (cq->waiters)
		cq->signals++;
	else
		cq->signalled = true;
	sluice_poll_set_raise(&cq->set);
	sluice_unlock(&cq->set.lock);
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
	struct sluice_cq *cq = cq_of(fid);
	int err;

	sluice_lock(&cq->set.lock);
	err = sluice_poll_set_try(&cq->set, cq_ready_once, cq);
	sluice_unlock(&cq->set.lock);
	return err;
}

static const char *cq_strerror(struct fid_cq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	return sluice_describe_error(prov_errno, buf, len);
}

struct sluice_comp_queue *sluice_cq_attach(struct sluice_cq *cq, struct sluice_ep *ep)
{
	struct sluice_binding *binding;

	sluice_lock(&cq->set.lock);
	binding = sluice_poll_set_bind(&cq->set, ep);
	if (binding && !cq->first)
		cq->first = binding;
	if (binding && binding != cq->first) {
		sluice_lock(&cq->first->ep->lock);
		cq->first->sole = false;
		sluice_unlock(&cq->first->ep->lock);
	}
	sluice_unlock(&cq->set.lock);
	return binding ? &binding->comp_queue : NULL;
}

void sluice_cq_detach(struct sluice_cq *cq, struct sluice_ep *ep)
{
	struct sluice_binding *binding;

	sluice_lock(&cq->set.lock);
	binding = sluice_poll_set_find(&cq->set, ep);
	if (binding) {
		sluice_binding_close(binding);
		free_if_spent(cq, binding);
	}
	sluice_unlock(&cq->set.lock);
}

static int cq_control(struct fid *fid, int command, void *argument)
{
	return sluice_poll_set_control(&cq_of(fid)->set, command, argument);
}

static int cq_close(struct fid *fid)
{
	struct sluice_cq *cq = cq_of(fid);

	if (sluice_domain_inherited(cq->domain))
		return 0;
	if (cq->users)
		return -FI_EBUSY;
	sluice_poll_set_free(&cq->set);
	cq->domain->users--;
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
	cq = sluice_calloc_apart(sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	err = sluice_poll_set_init(&cq->set, attr->wait_obj);
	if (err) {
		free(cq);
		return err;
	}
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	cq->fid.fid = (struct fid){ FI_CLASS_CQ, context, &cq_fid_ops };
	cq->fid.ops = &cq->ops;
	cq->ops = cq_ops;
	cq->domain = container_of(domain, struct sluice_domain, fid);
	if (attr->format == FI_CQ_FORMAT_TAGGED && !cq->domain->settings.trace)
		cq->ops.read = cq_read_tagged;
	else if (attr->format == FI_CQ_FORMAT_CONTEXT && !cq->domain->settings.trace)
		cq->ops.read = cq_read_context;
	cq->entry_size = entry_sizes[attr->format];
	cq->set.interruptible = true;
	cq->set.signalled_by_work = true;
	cq->domain->users++;
	*fid = &cq->fid;
	return 0;
}
