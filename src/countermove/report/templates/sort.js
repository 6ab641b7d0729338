// Fractions, percentages and times sort by value, and empty cells go last either way.
const valueOf = (text) => {
  const match = /^(\d*\.?\d+(?:e-?\d+)?)(?:\/(\d+))?(?:%| |$)/.exec(text);
  return match ? match[1] / (match[2] ?? 1) : NaN;
};
const compare = (a, b) => valueOf(a) - valueOf(b) || a.localeCompare(b, "en", { numeric: true });
const body = document.querySelector("tbody");
const headings = [...document.querySelectorAll("th")];
headings.forEach((heading, column) => {
  heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    headings.forEach((other) => (other.ariaSort = null));
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const rows = [...body.rows].map((row) => [row.cells[column].textContent, row]);
    rows.sort(([a], [b]) => !a - !b || sign * compare(a, b));
    rows.forEach(([, row]) => body.append(row));
  });
});
