// Shows the selected region. Whatever a user wrote goes in as text, never as markup.
const dialog = document.getElementById("region");
if (dialog) {
  const { features, regions } = JSON.parse(document.getElementById("region-data").textContent);
  const rows = [...document.querySelectorAll("#region-list tr[data-region]")];
  const part = (name) => dialog.querySelector(`.${name}`);
  let current;

  const make = (tag, ...children) => {
    const element = document.createElement(tag);
    element.append(...children);
    return element;
  };
  const text = (value) => {
    if (typeof value === "boolean") return value ? "yes" : "no";
    if (typeof value !== "number") return value ?? "";
    return Number.isInteger(value) ? String(value) : String(Number(value.toPrecision(4)));
  };
  const table = (headings, lines) => {
    const isUsed = (_, column) => lines.some((cells) => text(cells[column]));
    const row = (tag, cells) => make("tr", ...cells.filter(isUsed).map((cell) => make(tag, text(cell))));
    return lines.length ? make("table", row("th", headings), ...lines.map((cells) => row("td", cells))) : "";
  };
  const figure = (caption, layers) => {
    const images = Object.entries(layers).filter(([, src]) => src);
    if (!images.length) return "";
    const drawn = images.map(([className, src]) => Object.assign(make("img"), { src, className, alt: caption }));
    return make("figure", make("div", ...drawn), make("figcaption", caption));
  };
  const swatch = (colour, label) => {
    const box = Object.assign(make("span"), { className: "swatch" });
    box.style.background = colour;
    return make("span", box, " ", label);
  };

  function show(name) {
    const found = rows.find((row) => row.dataset.region === name);
    if (!found) return;
    current = found;
    const { pictures = {}, widths = [], classes = [], stain, ...region } = regions[name];
    const headings = [...current.closest("table").rows[0].cells].map((cell) => cell.textContent);
    const said = [...current.cells].map((cell, n) => cell.textContent && `${headings[n]}: ${cell.textContent}`);
    part("name").textContent = name;
    part("said").textContent = [...said.slice(1).filter(Boolean), ...region.problems].join(" · ");
    const figures = [
      figure(`${stain || "Tissue"}, ${widths[0]} µm wide`, { tissue: pictures.whole }),
      figure(`Within the square, ${widths[1]} µm wide`, { tissue: pictures.close, outlines: pictures.outlines }),
      figure("Cells, by class", { cells: pictures.dots }),
    ].filter(Boolean);
    part("views").replaceChildren(...(figures.length ? figures : ["This region has no picture in the report."]));
    part("legend").replaceChildren(...classes.map(([own, count, colour]) => swatch(colour, `${own}: ${count}`)));
    part("toggle").hidden = !pictures.outlines;
    const values = features.map((feature, n) => [feature, region.values[n], region.percentiles[n]]);
    part("values").replaceChildren(
      table(region.sections[0], region.sections.slice(1)),
      table(["Feature", "Value", "Percentile in the study"], values.filter((line) => line[1] !== null)),
    );
    if (!dialog.open) dialog.showModal();
  }

  function step(by) {
    const listed = rows.filter((row) => !row.hidden || row === current);
    show(listed.at((listed.indexOf(current) + by) % listed.length).dataset.region);
  }

  // A map is one stop for Tab, and the arrow keys move within it.
  function move(core, [right, down]) {
    const offset = (other) => ["x", "y"].map((axis) => other.dataset[axis] - core.dataset[axis]);
    const ahead = (other) => offset(other)[0] * right + offset(other)[1] * down;
    const inLine = (other) => ahead(other) > 0 && ahead(other) === Math.hypot(...offset(other));
    const cores = [...core.parentNode.querySelectorAll("[data-region]")].filter(inLine);
    cores.sort((one, other) => ahead(one) - ahead(other))[0]?.focus();
  }

  for (const map of document.querySelectorAll("svg.cores")) {
    const cores = [...map.querySelectorAll("[data-region]")];
    cores.forEach((core, n) => Object.assign(core, { tabIndex: n ? -1 : 0, role: "button" }));
  }
  const arrows = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  addEventListener("keydown", (event) => {
    const core = event.target.closest("g[data-region]");
    const arrow = !event.altKey && !event.metaKey && arrows[event.key];
    if (dialog.open && arrow?.[0]) step(arrow[0]);
    else if (core && arrow) move(core, arrow);
    else if (core && ["Enter", " "].includes(event.key)) show(core.dataset.region);
    else return;
    event.preventDefault();
  });
  addEventListener("click", ({ target }) => {
    const chosen = target.closest("[data-region]");
    if (chosen) show(chosen.dataset.region);
    else if (target.dataset.step) step(Number(target.dataset.step));
    else if (target === dialog || target === part("close")) dialog.close();
  });
  document.getElementById("region-search").addEventListener("input", ({ target }) => {
    for (const row of rows) row.hidden = !row.textContent.toLowerCase().includes(target.value.toLowerCase());
  });
}
