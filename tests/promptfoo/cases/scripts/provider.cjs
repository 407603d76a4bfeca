module.exports = class {
  constructor({ config }) {
    this.config = config;
  }

  id() {
    return "script";
  }

  async callApi(prompt, { vars }) {
    const results = {
      data: { output: { text: "data", length: 4 } },
      json: { output: '{"text": "json"}' },
      error: { error: "error" },
    };
    return results[vars.question] ?? { output: prompt + this.config.suffix };
  }
};
