"use strict";
const tooltip = document.body.appendChild(Object.assign(document.createElement("div"), {id: "tooltip", hidden: true}));

for (const chart of document.querySelectorAll(".chart")) {
  const svg = chart.querySelector("svg");
  const view = svg.viewBox.baseVal;
  const {width, height} = view;
  const clamp = (value, max) => Math.max(0, Math.min(value, max));
  const pan = (x, y) => {
    view.x = clamp(view.x + x, width - view.width);
    view.y = clamp(view.y + y, height - view.height);
  };
  // `x` and `y` locate the fixed point of the zoom, as fractions of the visible width and height.
  const zoom = (factor, x = 0.5, y = 0.5) => {
    const scale = Math.max(1 / 32, Math.min(1, view.width / width / factor));
    const shift = [(view.width - width * scale) * x, (view.height - height * scale) * y];
    view.width = width * scale;
    view.height = height * scale;
    pan(...shift);
    chart.classList.toggle("zoomed", scale < 1);
  };
  for (const [text, title, factor] of [["+", "Zoom in (Ctrl+wheel)", 2], ["−", "Zoom out", 0.5], ["Fit", "Show all", 0]]) {
    const button = Object.assign(document.createElement("button"), {textContent: text, title, onclick: () => zoom(factor)});
    chart.previousElementSibling.append(button);
  }
  chart.addEventListener("wheel", event => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    const box = svg.getBoundingClientRect();
    zoom(event.deltaY < 0 ? 1.25 : 0.8, (event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height);
  }, {passive: false});

  // Disable the browser's native tooltips, which are delayed and would duplicate the custom tooltip.
  for (const title of svg.querySelectorAll("rect > title")) {
    title.parentNode.dataset.tooltip = title.textContent;
    title.textContent = "";
  }
  chart.addEventListener("pointermove", event => {
    const scale = view.width / svg.getBoundingClientRect().width;
    if (event.buttons) pan(-event.movementX * scale, -event.movementY * scale);
    tooltip.textContent = event.target.dataset.tooltip ?? "";
    tooltip.hidden = !tooltip.textContent;
    tooltip.style.left = clamp(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20) + "px";
    tooltip.style.top = clamp(event.clientY + 14, innerHeight - tooltip.offsetHeight) + "px";
  });
  chart.addEventListener("pointerleave", () => tooltip.hidden = true);
}
