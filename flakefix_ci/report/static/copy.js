// The Copy buttons, which stay hidden where scripts may not run.
document.documentElement.classList.add("scripted");
document.addEventListener("click", async ({ target }) => {
  if (!target.matches(".command button")) return;
  const command = target.previousElementSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    target.textContent = "Copied";
  } catch {
    // A page that came over plain HTTP has no clipboard.
    getSelection().selectAllChildren(command);
    target.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
  }
  setTimeout(() => (target.textContent = "Copy"), 2000);
});
