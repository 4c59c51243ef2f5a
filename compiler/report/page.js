const kernels = [...document.querySelectorAll(".kernel")];
const nodes = new Map([...document.querySelectorAll("a.node")].map((n) => [n.href.baseVal, n]));

function choose(kernel) {
  const node = nodes.get(`#${kernel.id}`);
  document.querySelector(".chosen")?.classList.remove("chosen");
  node.classList.add("chosen");
  node.scrollIntoView({ block: "nearest" });
}

// Inside a notebook's frame, following a link would load the notebook itself.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  const kernel = link ? document.querySelector(link.getAttribute("href")) : null;
  if (kernel) {
    event.preventDefault();
    kernel.hidden = false;
    kernel.open = true;
    document.querySelector("main").scrollBy(0, offsetInMain(kernel));
    choose(kernel);
  } else if (event.target.closest(".kernel > summary")) {
    choose(event.target.closest(".kernel"));
  }
});

function offsetInMain(element) {
  const top = (each) => each.getBoundingClientRect().top;
  return top(element) - top(document.querySelector("main")) - 4;
}

const texts = kernels.map((kernel) =>
  [...kernel.querySelectorAll(":scope > summary, .about")]
    .map((part) => part.textContent.toLowerCase())
    .join(" "),
);
document.querySelector("input").addEventListener("input", (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  kernels.forEach((kernel, number) => {
    kernel.hidden = !texts[number].includes(wanted);
    nodes.get(`#${kernel.id}`).parentNode.classList.toggle("dimmed", kernel.hidden);
  });
});
