#include "doctor/exam.h"

#include <stdlib.h>

#include "common/term.h"

void sluice_exam_find(struct sluice_exam *exam, enum sluice_health health, const char *check,
		      const char *format, ...)
{
	va_list args;

	exam->findings =
		sluice_reallocate(exam->findings, exam->count + 1, sizeof(*exam->findings));
	va_start(args, format);
	exam->findings[exam->count++] = (struct sluice_finding){
		.health = health,
		.check = check,
		.text = sluice_vformat(format, args),
	};
	va_end(args);
}

void sluice_exam_advise(struct sluice_exam *exam, const char *effect, const char *cure_format, ...)
{
	struct sluice_finding *finding = &exam->findings[exam->count - 1];
	va_list args;

	va_start(args, cure_format);
	finding->effect = sluice_format("%s", effect);
	finding->cure = sluice_vformat(cure_format, args);
	va_end(args);
}

static const char *health_name(enum sluice_health health)
{
	static const char *const names[] = { "fine", "note", "slow", "broken" };

	return names[health];
}

enum sluice_health sluice_exam_verdict(const struct sluice_exam *exam)
{
	enum sluice_health worst = SLUICE_FINE;

	for (size_t i = 0; i < exam->count; i++) {
		if (exam->findings[i].health > worst && exam->findings[i].health != SLUICE_NOTE)
			worst = exam->findings[i].health;
	}
	return worst;
}

static void print_health(enum sluice_health health, int width)
{
	static const enum sluice_style styles[] = { SLUICE_GREEN, SLUICE_BOLD, SLUICE_YELLOW,
						    SLUICE_RED };

	printf("%s%-*s%s", sluice_style(stdout, styles[health]), width, health_name(health),
	       sluice_style(stdout, SLUICE_PLAIN));
}

static void print_line(const char *label, const char *text)
{
	if (!text)
		return;
	if (label)
		printf("%22s%-8s", "", label);
	sluice_print_text(stdout, text);
	putchar('\n');
}

void sluice_exam_print(const struct sluice_exam *exam)
{
	size_t counts[SLUICE_BROKEN + 1] = { 0 };

	for (size_t i = 0; i < exam->count; i++) {
		const struct sluice_finding *finding = &exam->findings[i];

		counts[finding->health]++;
		print_health(finding->health, 7);
		printf("%-15s", finding->check);
		print_line(NULL, finding->text);
		print_line("effect:", finding->effect);
		print_line("cure:", finding->cure);
	}
	fputs("\nThis host is ", stdout);
	print_health(sluice_exam_verdict(exam), 0);
	printf(": %zu broken, %zu slow, %zu to note, %zu fine.\n", counts[SLUICE_BROKEN],
	       counts[SLUICE_SLOW], counts[SLUICE_NOTE], counts[SLUICE_FINE]);
}

void sluice_exam_write(const struct sluice_exam *exam, struct sluice_json *json)
{
	sluice_json_string(json, "verdict", health_name(sluice_exam_verdict(exam)));
	sluice_json_array(json, "findings");
	for (size_t i = 0; i < exam->count; i++) {
		const struct sluice_finding *finding = &exam->findings[i];

		sluice_json_object(json, NULL);
		sluice_json_string(json, "check", finding->check);
		sluice_json_string(json, "health", health_name(finding->health));
		sluice_json_string(json, "finding", finding->text);
		sluice_json_string(json, "effect", finding->effect);
		sluice_json_string(json, "cure", finding->cure);
		sluice_json_end(json);
	}
	sluice_json_end(json);
}

void sluice_exam_free(struct sluice_exam *exam)
{
	for (size_t i = 0; i < exam->count; i++) {
		free(exam->findings[i].text);
		free(exam->findings[i].effect);
		free(exam->findings[i].cure);
	}
	free(exam->findings);
}
