// Draws the timeline: the job's traffic, and under it a row for each rank or group of ranks, filled
// as high as the share of that moment which it spent inside sluice. A click looks closer.
(function () {
	const LEFT = 62, RIGHT = 16, TRAFFIC = 44, TOP = TRAFFIC + 28, AXIS = 24;
	const FEWEST_BINS = 32, ZOOM = 4, WHOLE = 1000;
	const canvas = byId("time"), grid = data.timeline;
	const pen = canvas.getContext("2d"), states = [...byId("states").children];
	const count = data.ranks.length, bins = grid.bytes.length, rows = Math.ceil(count / grid.group);
	const rowHeight = Math.max(6, Math.min(36, Math.floor(384 / rows)));
	const wholeRun = { first: 0, span: bins };
	let view = wholeRun, width, step, columns;

	// A column is a whole number of bins, and at least a pixel wide.
	const binAt = (column) => view.first + Math.min(column * step, view.span);
	const binsIn = (column) => binAt(column + 1) - binAt(column);
	const timeAt = (bin) => bin * grid.bin_ns;
	const xAt = (bin) => LEFT + Math.round((bin - view.first) * width / view.span);

	function total(column, valueOf) {
		let sum = 0;
		for (let bin = binAt(column); bin < binAt(column + 1); bin++)
			sum += valueOf(bin);
		return sum;
	}
	const share = (row, column, state) =>
		total(column, (bin) => grid.shares[(row * bins + bin) * states.length + state]) /
		(WHOLE * binsIn(column));
	const sent = (column) => total(column, (bin) => grid.bytes[bin]);

	function fillColumn(column, y, height) {
		pen.fillRect(xAt(binAt(column)), y, xAt(binAt(column + 1)) - xAt(binAt(column)), height);
	}

	function drawTraffic() {
		const volumes = Array.from({ length: columns }, (_, column) => sent(column));
		const peak = Math.max(...volumes), ns = step * grid.bin_ns;
		pen.textAlign = "left";
		pen.fillText(`all ranks: up to ${spellBytes(peak)} in ${spellTime(ns)}`, LEFT, 8);
		pen.textAlign = "right";
		pen.fillText("sent", LEFT - 6, 18 + TRAFFIC / 2);
		volumes.forEach((bytes, column) =>
			fillColumn(column, 18 + TRAFFIC, -TRAFFIC * bytes / (peak || 1)));
	}

	function drawRow(row, ground, colours) {
		const height = rowHeight - (rowHeight > 12 ? 3 : 1), floor = TOP + row * rowHeight + height;
		pen.fillStyle = ground;
		pen.fillRect(LEFT, floor, width, -height);
		for (let column = 0; column < columns; column++) {
			let filled = 0;
			colours.forEach((colour, state) => {
				const part = Math.min(share(row, column, state), 1 - filled);
				if (!part)
					return;
				pen.fillStyle = colour;
				fillColumn(column, floor - filled * height, -part * height);
				filled += part;
			});
		}
	}

	function drawAxes() {
		const bottom = TOP + rows * rowHeight, span = view.span * grid.bin_ns;
		const least = Math.max(span * 90 / width, 1), decade = 10 ** Math.floor(Math.log10(least));
		const tick = decade * [1, 2, 5, 10].find((factor) => decade * factor >= least);
		const begin = timeAt(view.first);
		pen.textAlign = "right";
		for (let row = 0; row < rows; row += Math.ceil(18 / rowHeight))
			pen.fillText(data.ranks[row * grid.group], LEFT - 6, TOP + (row + 0.5) * rowHeight);
		for (let ns = Math.ceil(begin / tick) * tick; ns < begin + span; ns += tick) {
			const x = LEFT + (ns - begin) * width / span;
			pen.fillRect(x, bottom, 1, 4);
			pen.textAlign = x > LEFT + width - 24 ? "right" : "center";
			pen.fillText(ns ? spellTime(ns, 12) : "0", x, bottom + 14);
		}
		pen.save();
		pen.rotate(-Math.PI / 2);
		pen.textAlign = "center";
		pen.fillText("rank", -(TOP + bottom) / 2, 8);
		pen.restore();
	}

	function draw() {
		const theme = getComputedStyle(canvas), ratio = devicePixelRatio;
		const colours = states.map((state) => getComputedStyle(state).borderLeftColor);
		width = Math.max(canvas.clientWidth - LEFT - RIGHT, FEWEST_BINS);
		step = Math.ceil(view.span / width);
		columns = Math.ceil(view.span / step);
		canvas.width = canvas.clientWidth * ratio;
		canvas.height = (TOP + rows * rowHeight + AXIS) * ratio;
		pen.scale(ratio, ratio);
		for (let row = 0; row < rows; row++)
			drawRow(row, theme.getPropertyValue("--ground"), colours);
		pen.font = "12px system-ui, sans-serif";
		pen.textBaseline = "middle";
		pen.fillStyle = theme.getPropertyValue("--faint");
		drawTraffic();
		drawAxes();
		byId("whole-run").disabled = view === wholeRun;
		explain();
	}

	function explain() {
		byId("moment").textContent = (grid.group > 1 ? `A row is ${grid.group} ranks. ` : "") +
			"Blank is time outside sends and receives. Point at a row for its figures" +
			(view.span > FEWEST_BINS ? "; click to look closer." : ".");
	}

	function placeAt(event) {
		const box = canvas.getBoundingClientRect();
		const row = Math.floor((event.clientY - box.top - TOP) / rowHeight);
		const column = Math.floor((event.clientX - box.left - LEFT) * view.span / width / step);
		return column >= 0 && column < columns && row < rows ? { row, column } : null;
	}

	function describeRow(row, column) {
		const parts = states.map((state, i) => [Math.round(100 * share(row, column, i)), state])
			.filter(([percent]) => percent)
			.map(([percent, state]) => `${Math.min(percent, 100)}% ${state.textContent}`);
		return `; ${spellRanks(row * grid.group, Math.min((row + 1) * grid.group, count) - 1)}: ` +
			(parts.join("; ") || "outside sends and receives");
	}

	canvas.addEventListener("mousemove", (event) => {
		const at = placeAt(event);
		if (!at)
			return explain();
		const first = binAt(at.column), ns = binsIn(at.column) * grid.bin_ns;
		byId("moment").textContent = `At ${spellTime(timeAt(first), 5)}, for ${spellTime(ns)}: ` +
			`sends of ${spellBytes(sent(at.column))} finished` +
			(at.row < 0 ? "" : describeRow(at.row, at.column)) + ".";
	});
	canvas.addEventListener("click", (event) => {
		const at = placeAt(event), span = Math.max(Math.ceil(view.span / ZOOM), FEWEST_BINS);
		if (!at || span >= view.span)
			return;
		view = { first: Math.max(0, Math.min(bins - span, binAt(at.column) - (span >> 1))), span };
		draw();
	});
	canvas.addEventListener("mouseleave", explain);
	byId("whole-run").addEventListener("click", () => {
		view = wholeRun;
		draw();
	});
	matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
	addEventListener("resize", draw);
	addEventListener("load", draw);
})();
