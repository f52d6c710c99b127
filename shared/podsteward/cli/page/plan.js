const form = document.getElementById("filters");
const fields = form.elements;
const rows = [...document.querySelectorAll("#pods tbody tr")].map((row) => [row, row.textContent.toLowerCase()]);

function filter() {
  const words = fields.text.value.toLowerCase().split(/\s+/);
  const chosen = ["verdict", "namespace", "reason"].filter((name) => fields[name].value);
  let shown = 0;
  for (const [row, text] of rows) {
    const matches =
      words.every((word) => text.includes(word)) &&
      chosen.every((name) => row.dataset[name].split(" ").includes(fields[name].value));
    row.hidden = !matches;
    shown += matches;
  }
  fields.shown.value = `${shown} of ${rows.length} shown`;
}

for (const button of document.querySelectorAll("button[data-filter]")) {
  const select = fields[button.dataset.filter];
  select.add(new Option(button.textContent));
  button.addEventListener("click", () => {
    select.value = button.textContent;
    filter();
    form.scrollIntoView();
  });
}
form.addEventListener("input", filter);
form.addEventListener("reset", () => setTimeout(filter)); // the fields are cleared after this event
form.addEventListener("submit", (event) => event.preventDefault());
filter();
