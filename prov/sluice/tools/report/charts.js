// What the page's charts share: the job's ranks and hosts, and numbers as people read them.
"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function scaled(value, base, units, digits = 3) {
	let unit = 0;
	for (; value >= base && unit < units.length - 1; unit++)
		value /= base;
	return Number(value.toPrecision(digits)) + " " + units[unit];
}
const spellBytes = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
const spellTime = (ns, digits) => scaled(ns, 1000, ["ns", "\u00b5s", "ms", "s"], digits);

// Names the processes from `first` to `last`, and their hosts.
function spellRanks(first, last) {
	const hosts = [...new Set(data.nodes.slice(first, last + 1))];
	return (first < last ? `ranks ${data.ranks[first]}\u2013` : "rank ") + data.ranks[last] +
		` (${data.hosts[hosts[0]]}${hosts.length > 1 ? ` and ${hosts.length - 1} more` : ""})`;
}
