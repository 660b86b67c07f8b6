// Runs before the first paint, so that a chosen theme does not flash.
if (localStorage["jobkeep-theme"]) document.documentElement.dataset.theme = localStorage["jobkeep-theme"];
