// Not a module: it must run before the first paint. The admin panel keeps its choice under the same key.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "auto";
