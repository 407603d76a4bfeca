// An agent that makes one model call. As a program, it answers as many prompts as its argument says.

export async function answerPrompt(prompt) {
  const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}`, "content-type": "application/json" },
    body: JSON.stringify({ model: "gpt-4o-mini", messages: [{ role: "user", content: prompt }] }),
  });
  return (await response.json()).choices[0].message.content;
}

if (import.meta.main) {
  for (let index = 0; index < Number(process.argv[2]); index++) await answerPrompt(`case ${index}`);
}
