/* The order in which an executor runs its tasks, and what waiting for one means. */
#include "base/executor.h"

#include <semaphore.h>
#include <string.h>
#include <unistd.h>

#include "../lib/unit.h"
#include "base/clock.h"

#define HOLD_US 2000

static struct sluice_executor *executor;
static struct sluice_task tasks[4];
static char order[ARRAY_SIZE(tasks) + 1];
static sem_t began, may_end;

static void note(struct sluice_task *task)
{
	order[strlen(order)] = (char)('0' + (task - tasks));
}

static void hold(struct sluice_task *task)
{
	sem_post(&began);
	sem_wait(&may_end);
	usleep(HOLD_US);
	note(task);
}

/* Task 0 is running, and the others are not submitted. */
static int set_up(void **state)
{
	memset(order, 0, sizeof(order));
	for (size_t i = 0; i < ARRAY_SIZE(tasks); i++)
		tasks[i] = (struct sluice_task){ .run = i ? note : hold };
	sem_init(&began, 0, 0);
	sem_init(&may_end, 0, 0);
	executor = sluice_executor_open(1);
	assert_non_null(executor);
	sluice_task_submit(executor, &tasks[0]);
	return sem_wait(&began);
}

static int tear_down(void **state)
{
	sluice_executor_close(executor);
	return 0;
}

static void tasks_keep_their_order(void **state)
{
	for (int i = 1; i <= 3; i++)
		sluice_task_submit(executor, &tasks[i]);
	assert_true(sluice_task_is_pending(&tasks[3]));
	sem_post(&may_end);
	sluice_task_wait(executor, &tasks[3], false);
	assert_string_equal(order, "0123");
}

static void cancelled_task_never_runs(void **state)
{
	sluice_task_submit(executor, &tasks[1]);
	sluice_task_submit(executor, &tasks[2]);
	sluice_task_wait(executor, &tasks[1], true);
	assert_false(sluice_task_is_pending(&tasks[1]));
	sem_post(&may_end);
	sluice_task_wait(executor, &tasks[2], false);
	assert_string_equal(order, "02");
}

static void running_task_is_waited_for_and_timed(void **state)
{
	sem_post(&may_end);
	sluice_task_wait(executor, &tasks[0], true);
	assert_string_equal(order, "0");
	assert_true(tasks[0].took_ns >= HOLD_US * SLUICE_US);
}

static void a_wider_executor_is_not_held_up_by_one_task(void **state)
{
	struct sluice_executor *wide = sluice_executor_open(2);

	tasks[1].run = hold;
	sluice_task_submit(wide, &tasks[1]);
	sluice_task_submit(wide, &tasks[2]);
	sluice_task_wait(wide, &tasks[2], false);
	assert_string_equal(order, "2");
	sem_post(&may_end);
	sem_post(&may_end);
	sluice_task_wait(wide, &tasks[1], false);
	sluice_task_wait(executor, &tasks[0], false);
	sluice_executor_close(wide);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(tasks_keep_their_order),
		TEST(cancelled_task_never_runs),
		TEST(a_wider_executor_is_not_held_up_by_one_task),
		TEST(running_task_is_waited_for_and_timed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
