// `scores` holds the slider's stops. Each class has its hits and false alarms from each stop up.
function startSlider({ scores, start, classes }) {
  const [input, output, body] = ["input", "output", "tbody"].map((tag) => document.querySelector(`#slider ${tag}`));
  const sum = (rows, column) => rows.reduce((total, row) => total + row[column], 0);
  // toFixed rounds 81.25 up, where the page's other tables round a tie to the even digit.
  const rounded = (percent) => (percent % 1 === 0.25 ? percent - 0.05 : percent).toFixed(1);

  function addRow(name, counts, ratios) {
    const row = body.insertRow();
    const percents = ratios.map((ratio) => (counts[0] ? rounded(100 * ratio) : "-"));
    for (const text of [name, ...counts.map((count) => count.toLocaleString("en")), ...percents]) {
      row.insertCell().textContent = text;
    }
  }

  function update() {
    const at = input.valueAsNumber;
    const counts = classes.map((c) => [c.objects, c.hits[at], c.objects - c.hits[at], c.false_alarms[at]]);
    const ratios = counts.map(([objects, hits, , alarms]) =>
      [hits / (hits + alarms), hits / objects, (2 * hits) / (hits + alarms + objects)].map((ratio) => ratio || 0));
    const scored = ratios.filter((_, index) => classes[index].objects);
    output.textContent = scores[at].toFixed(3);
    body.replaceChildren();
    if (classes.length > 1) {
      addRow("All classes", [0, 1, 2, 3].map((i) => sum(counts, i)), [0, 1, 2].map((i) => sum(scored, i) / scored.length));
    }
    classes.forEach((c, index) => addRow(c.name, counts[index], ratios[index]));
  }

  input.max = scores.length - 1;
  input.value = start;
  input.addEventListener("input", update);
  update();
}
