// Opens the folded parts for printing, links to each part, and enlarges pictures.
for (const [event, open] of [["beforeprint", true], ["afterprint", false]]) {
  addEventListener(event, () => {
    for (const part of document.querySelectorAll(open ? "details:not([open])" : "details.printed")) {
      part.open = part.classList.toggle("printed", open);
    }
  });
}

document.querySelectorAll("h2:not(.result h2)").forEach((heading, n) => {
  heading.id = `part-${n + 1}`;
  const link = { href: `#${heading.id}`, textContent: heading.textContent };
  document.querySelector("nav").append(Object.assign(document.createElement("a"), link));
});

// A picture in a row of several takes the whole row when it is selected.
for (const figure of document.querySelectorAll(".pictures figure")) {
  figure.addEventListener("click", () => figure.classList.toggle("enlarged"));
}
