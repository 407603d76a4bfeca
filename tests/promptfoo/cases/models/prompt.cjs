module.exports = ({ vars }) => [{ role: "user", content: `JavaScript asks: ${vars.question}` }];
