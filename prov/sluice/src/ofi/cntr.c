/* Counters. */
#include <stdlib.h>

#include "ofi/poll_set.h"

struct goal {
	struct sluice_cntr *cntr;
	uint64_t threshold;
};

static struct sluice_cntr *cntr_of(struct fid *fid)
{
	return container_of(fid, struct sluice_cntr, fid.fid);
}

static uint64_t read_value(struct sluice_cntr *cntr, const _Atomic uint64_t *value, uint64_t *seen)
{
	uint64_t result;
	bool idle;

	sluice_lock(&cntr->set.lock);
	idle = !sluice_poll_set_progress(&cntr->set) && *seen == *value;
	result = *seen = *value;
	sluice_poll_set_unlock_idle(&cntr->set, idle);
	return result;
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	struct sluice_cntr *cntr = cntr_of(&fid->fid);

	return read_value(cntr, &cntr->comp_counter.succeeded, &cntr->seen_succeeded);
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	struct sluice_cntr *cntr = cntr_of(&fid->fid);

	return read_value(cntr, &cntr->comp_counter.failed, &cntr->seen_failed);
}

static int change(struct fid_cntr *fid, bool errors, bool add, uint64_t amount)
{
	struct sluice_cntr *cntr = cntr_of(&fid->fid);
	_Atomic uint64_t *value =
		errors ? &cntr->comp_counter.failed : &cntr->comp_counter.succeeded;

	sluice_lock(&cntr->set.lock);
	if (add)
		*value += amount;
	else
		*value = amount;
	if (errors && !*value)
		cntr->seen_failed = 0;
	sluice_wait_signal_raise(&cntr->comp_counter.wait_signal);
	sluice_unlock(&cntr->set.lock);
	return 0;
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, true, value);
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, false, value);
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, true, value);
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, false, value);
}

/*
 * An error from before the wait also ends it, unless the application has already seen that error.
 */
static bool goal_settled(void *argument)
{
	struct goal *goal = argument;

	return goal->cntr->comp_counter.succeeded >= goal->threshold ||
	       goal->cntr->comp_counter.failed != goal->cntr->seen_failed;
}

static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout_ms)
{
	struct sluice_cntr *cntr = cntr_of(&fid->fid);
	struct goal goal = { cntr, threshold };
	int err = 0;

	sluice_lock(&cntr->set.lock);
	if (!sluice_poll_set_wait(&cntr->set, goal_settled, &goal, timeout_ms)) {
		err = -FI_ETIMEDOUT;
	} else if (cntr->comp_counter.succeeded < threshold) {
		err = -FI_EAVAIL;
		if (!cntr->set.sleepers)
			cntr->seen_failed = cntr->comp_counter.failed;
	}
	sluice_poll_set_unlock_idle(&cntr->set, err == -FI_ETIMEDOUT);
	return err;
}

/* Reports each change once: a caller that goes on to sleep has had its chance to read it. */
static bool cntr_changed(void *argument)
{
	struct sluice_cntr *cntr = argument;
	uint64_t total = cntr->comp_counter.succeeded + cntr->comp_counter.failed;
	bool changed =
		total != cntr->seen_succeeded + cntr->seen_failed && total != cntr->tried_total;

	cntr->tried_total = total;
	return changed;
}

int sluice_cntr_attach(struct sluice_cntr *cntr, struct sluice_ep *ep)
{
	struct sluice_binding *binding;

	sluice_lock(&cntr->set.lock);
	binding = sluice_poll_set_bind(&cntr->set, ep);
	sluice_unlock(&cntr->set.lock);
	return binding ? 0 : -FI_ENOMEM;
}

int sluice_cntr_trywait(struct fid *fid)
{
	struct sluice_cntr *cntr = cntr_of(fid);
	int err;

	sluice_lock(&cntr->set.lock);
	err = sluice_poll_set_try(&cntr->set, cntr_changed, cntr);
	sluice_unlock(&cntr->set.lock);
	return err;
}

static void cntr_raise(struct sluice_wait_signal *wait_signal)
{
	wait_signal->armed = false;
	sluice_poll_set_raise(
		&container_of(wait_signal, struct sluice_cntr, comp_counter.wait_signal)->set);
}

static int cntr_control(struct fid *fid, int command, void *argument)
{
	return sluice_poll_set_control(&cntr_of(fid)->set, command, argument);
}

static int cntr_close(struct fid *fid)
{
	struct sluice_cntr *cntr = cntr_of(fid);

	if (sluice_domain_inherited(cntr->domain))
		return 0;
	if (cntr->users)
		return -FI_EBUSY;
	sluice_lock(&cntr->domain->endpoints.lock);
	sluice_list_remove(&cntr->link);
	sluice_poll_set_free(&cntr->set);
	sluice_unlock(&cntr->domain->endpoints.lock);
	cntr->domain->users--;
	free(cntr);
	return 0;
}

static struct fi_ops cntr_fid_ops = SLUICE_FID_OPS(cntr_close, SLUICE_NOSYS, cntr_control);

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
};

int sluice_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **fid,
		     void *context)
{
	struct sluice_cntr *cntr;
	int err;

	if (!attr || attr->flags)
		return -FI_EINVAL;
	if (attr->events != FI_CNTR_EVENTS_COMP)
		return -FI_ENOSYS;
	cntr = sluice_calloc_apart(sizeof(*cntr));
	if (!cntr)
		return -FI_ENOMEM;
	err = sluice_poll_set_init(&cntr->set, attr->wait_obj);
	if (err) {
		free(cntr);
		return err;
	}
	cntr->fid.fid = (struct fid){ FI_CLASS_CNTR, context, &cntr_fid_ops };
	cntr->fid.ops = &cntr_ops;
	cntr->comp_counter.wait_signal.raise = cntr_raise;
	cntr->set.wait_signal = &cntr->comp_counter.wait_signal;
	cntr->set.signalled_by_work = true;
	sluice_list_init(&cntr->link);
	cntr->domain = container_of(domain, struct sluice_domain, fid);
	cntr->domain->users++;
	*fid = &cntr->fid;
	return 0;
}
