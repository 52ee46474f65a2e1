const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const linesOf = (element) => element.dataset.lines.split(" ");
const kernels = all("#kernels > details");
let chosenLine = null;

// Scrolls only the element's own pane, as scrollIntoView would also move a notebook around the page.
function reveal(element) {
  const pane = element.closest(".scroll");
  const own = element.getBoundingClientRect(), frame = pane.getBoundingClientRect();
  if (own.top < frame.top || own.top + Math.min(own.height, 80) > frame.bottom) pane.scrollTop += own.top - frame.top - 30;
  if (element instanceof SVGElement) pane.scrollLeft += (own.left + own.right - frame.left - frame.right) / 2;
}

function mark(elements) {
  for (const element of all(".chosen")) element.classList.remove("chosen");
  for (const element of elements) element.classList.add("chosen");
  revealChosen();
}

function revealChosen() {
  for (const pane of all(".scroll")) {
    const first = pane.querySelector(".node.chosen") ?? pane.querySelector(".chosen");
    if (first) reveal(first);
  }
}

function list(line) {
  chosenLine = line;
  for (const kernel of kernels) kernel.hidden = line !== null && !linesOf(kernel).includes(line);
  const shown = kernels.filter((kernel) => !kernel.hidden);
  byId("status").textContent = line ? `${shown.length} of ${kernels.length} for line ${byId(line).firstChild.textContent}` : "";
  byId("all").hidden = line === null;
  byId("kernels").scrollTop = 0;
  return shown;
}

function chooseLine(line) {
  const shown = list(line);
  for (const kernel of shown) kernel.open = shown.length === 1;
  mark(line ? [byId(line), ...all(`main [data-lines~="${line}"]`)] : []);
}

function chooseKernel(kernel) {
  if (kernel.hidden) list(null);
  kernel.open = true;
  mark([...linesOf(kernel).filter(Boolean).map(byId), ...all(`[data-kernel="${kernel.id.slice(1)}"]`)]);
  reveal(kernel);
}

function chooseTab(button) {
  for (const other of all("nav button")) {
    other.setAttribute("aria-pressed", other === button);
    byId(other.dataset.tab).hidden = other !== button;
  }
  revealChosen();
}

function zoom(figure, factor) {
  const pane = figure.querySelector(".scroll"), svg = pane.firstChild;
  const middle = (pane.scrollLeft + pane.clientWidth / 2) / pane.scrollWidth, top = pane.scrollTop;
  svg.setAttribute("width", svg.getAttribute("width") * factor);
  pane.scrollTo(middle * pane.scrollWidth - pane.clientWidth / 2, top * factor);
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button"), summary = target.closest("#kernels > details > summary");
  const inKernel = target.closest("[data-kernel]"), onLine = target.closest("main [data-lines]");
  if (button?.dataset.tab) chooseTab(button);
  else if (button?.dataset.zoom) zoom(button.closest("figure"), button.dataset.zoom);
  else if (button) chooseLine(button.id === "all" || button.id === chosenLine ? null : button.id);
  else if (summary && !summary.parentNode.open) setTimeout(chooseKernel, 0, summary.parentNode);
  else if (inKernel) chooseKernel(byId(`k${inKernel.dataset.kernel}`));
  else if (onLine?.dataset.lines) chooseLine(linesOf(onLine)[0]);
});

// A network has megabytes of code, which stays inert until its kernel is opened.
for (const kernel of kernels) {
  kernel.addEventListener("toggle", () => {
    for (const pre of all("pre:empty", kernel)) pre.append(...pre.dataset.texts.split(" ").map((id) => byId(id).content.cloneNode(true)));
  });
}
if (kernels.length === 1) kernels[0].open = true;

// A drawing shrinks to fit its pane for as long as it stays legible, and starts at its first operation.
for (const figure of all("figure")) {
  const pane = figure.querySelector(".scroll"), first = pane.querySelector(".kernel.run, .node");
  zoom(figure, Math.min(1, Math.max(0.75, (pane.clientWidth - 4) / pane.firstChild.getAttribute("width"))));
  if (first) reveal(first);
}
