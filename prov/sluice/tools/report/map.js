// Draws the heat map. At most SIDE squares span it, so a large job is shown in blocks of ranks,
// and a click looks inside one.
(function () {
	const SIDE = 96, LEFT = 62, TOP = 42, LEGEND = 44, FIELDS = 5;
	const RAMP = [[255, 232, 160], [250, 160, 70], [208, 70, 80], [110, 35, 130]];
	const canvas = byId("map");
	if (!canvas)
		return;
	const pen = canvas.getContext("2d");
	const count = data.ranks.length, groups = Math.ceil(count / data.group);
	const wholeJob = { from: 0, to: 0, span: groups };
	let view = wholeJob, step, side, size, squares;

	const spell = [spellBytes, (messages) => messages.toLocaleString("en"), spellTime];

	function colour(position) {
		const at = Math.min(position * (RAMP.length - 1), RAMP.length - 1.001);
		const low = RAMP[Math.floor(at)], high = RAMP[Math.floor(at) + 1];
		return "rgb(" + low.map((c, i) => Math.round(c + (high[i] - c) * (at % 1))) + ")";
	}

	function gather() {
		step = Math.ceil(view.span / SIDE);
		side = Math.ceil(view.span / step);
		squares = new Map();
		for (let i = 0; i < data.cells.length; i += FIELDS) {
			const row = Math.floor((data.cells[i] - view.from) / step);
			const column = Math.floor((data.cells[i + 1] - view.to) / step);
			if (row < 0 || column < 0 || row >= side || column >= side)
				continue;
			const sums = squares.get(row * side + column) || [0, 0, 0];
			squares.set(row * side + column, sums.map((sum, m) => sum + data.cells[i + 2 + m]));
		}
	}

	const processAt = (origin, square) => Math.min((origin + square * step) * data.group, count);

	function drawAxes(width) {
		const every = 2 ** Math.max(0, Math.ceil(Math.log2(48 / size)));
		const inset = step * data.group === 1 ? size / 2 : 0;
		pen.textBaseline = "middle";
		for (let square = 0; square < side; square += every) {
			pen.textAlign = "center";
			pen.fillText(data.ranks[processAt(view.to, square)] ?? "",
				LEFT + square * size + inset, TOP - 10);
			pen.textAlign = "right";
			pen.fillText(data.ranks[processAt(view.from, square)] ?? "",
				LEFT - 6, TOP + square * size + inset);
		}
		pen.textAlign = "center";
		pen.fillText("receiver", LEFT + width / 2, 10);
		pen.save();
		pen.rotate(-Math.PI / 2);
		pen.fillText("sender", -TOP - width / 2, 8);
		pen.restore();
	}

	function drawLegend(width, low, high, measure) {
		const y = TOP + width + 10;
		pen.textAlign = "left";
		pen.fillText(spell[measure](low), LEFT, y + 22);
		pen.textAlign = "center";
		pen.fillText("logarithmic", LEFT + width / 2, y + 22);
		pen.textAlign = "right";
		pen.fillText(spell[measure](high), LEFT + width, y + 22);
		for (let x = 0; x < width; x++) {
			pen.fillStyle = colour(x / width);
			pen.fillRect(LEFT + x, y, 2, 10);
		}
	}

	function draw() {
		const measure = byId("measure").selectedIndex, theme = getComputedStyle(canvas);
		const width = Math.max(canvas.clientWidth - LEFT - 16, SIDE), ratio = devicePixelRatio;
		gather();
		size = width / side;
		const values = [...squares.values()].map((sums) => sums[measure]).filter(Boolean);
		// Spanning a factor of ten at least keeps even traffic from looking uneven.
		const high = Math.max(1, ...values), low = Math.min(Math.ceil(high / 10), ...values);
		canvas.width = canvas.clientWidth * ratio;
		canvas.height = (TOP + width + LEGEND) * ratio;
		pen.scale(ratio, ratio);
		pen.fillStyle = theme.getPropertyValue("--ground");
		pen.fillRect(LEFT, TOP, width, width);
		for (const [key, sums] of squares) {
			if (!sums[measure])
				continue;
			const gap = size > 12 ? 1 : 0;
			pen.fillStyle = colour(high > low ? Math.log(sums[measure] / low) / Math.log(high / low) : 1);
			pen.fillRect(LEFT + (key % side) * size, TOP + Math.floor(key / side) * size,
				size - gap, size - gap);
		}
		pen.font = "12px system-ui, sans-serif";
		pen.fillStyle = theme.getPropertyValue("--faint");
		drawAxes(width);
		drawLegend(width, low, high, measure);
		byId("whole").disabled = view === wholeJob;
		explain();
	}

	function explain() {
		const ranks = step * data.group;
		byId("reading").textContent =
			(ranks > 1 ? `A square is ${ranks} by ${ranks} ranks. ` : "") +
			"Point at a square for its figures" + (step > 1 ? "; click to look closer." : ".");
	}

	function squareAt(event) {
		const box = canvas.getBoundingClientRect();
		const row = Math.floor((event.clientY - box.top - TOP) / size);
		const column = Math.floor((event.clientX - box.left - LEFT) / size);
		return Math.min(row, column) >= 0 && Math.max(row, column) < side &&
			processAt(view.from, row) < count && processAt(view.to, column) < count ?
			{ row, column } : null;
	}

	const name = (origin, square) =>
		spellRanks(processAt(origin, square), processAt(origin, square + 1) - 1);

	canvas.addEventListener("mousemove", (event) => {
		const at = squareAt(event);
		if (!at)
			return explain();
		const sums = squares.get(at.row * side + at.column) || [0, 0, 0];
		byId("reading").textContent = `From ${name(view.from, at.row)} to ` +
			`${name(view.to, at.column)}: ${spell[0](sums[0])} in ${spell[1](sums[1])} ` +
			`messages, ${spell[2](sums[2])} waited.`;
	});
	canvas.addEventListener("click", (event) => {
		const at = squareAt(event), span = Math.max(Math.ceil(view.span / 8), SIDE);
		if (!at || step === 1)
			return;
		const around = (origin, square) => Math.max(0, Math.min(groups - span,
			Math.floor(origin + (square + 0.5) * step - span / 2)));
		view = { from: around(view.from, at.row), to: around(view.to, at.column), span };
		draw();
	});
	canvas.addEventListener("mouseleave", explain);
	byId("whole").addEventListener("click", () => {
		view = wholeJob;
		draw();
	});
	byId("measure").addEventListener("change", draw);
	addEventListener("resize", draw);
	addEventListener("load", draw);
})();
