// Trades the token for a cookie, so that the token never stands in an address or the history.

document.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const headers = { Authorization: `Bearer ${document.getElementById("token").value.trim()}` };
  const response = await fetch("sign-in", { method: "POST", headers }).catch(() => null);
  if (response?.ok) location.reload();
  else
    document.getElementById("refusal").textContent = response
      ? "That is not the token."
      : "Could not sign in.";
});
