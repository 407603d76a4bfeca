export async function grade(output) {
  return { pass: output === "a", score: 0.3, reason: "Compared." };
}
