// Opens the folded parts for printing, and links to each part of the page.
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
