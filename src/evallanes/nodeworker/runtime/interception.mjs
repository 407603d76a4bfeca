// Sends a Node.js process's TCP connections to the gateway, and attributes each request to its trial.
// NODE_OPTIONS preloads it in every Node.js process of an agent. `pyworker/runtime/interception/` is its Python twin.

import { AsyncLocalStorage } from "node:async_hooks";
import { ChildProcess } from "node:child_process";
import { subscribe } from "node:diagnostics_channel";
import { readFileSync } from "node:fs";
import net from "node:net";
import tls from "node:tls";
import { connectThroughGateway } from "./tunnel.mjs";

const TOKEN_HEADER = "x-evallanes-token";
const INHERITED_VARIABLE =
  /^EVALLANES_|^(https?|no)_proxy$|^(NODE_OPTIONS|PYTHONPATH)$|_CA_(BUNDLE|CERTS)$|^SSL_CERT_FILE$/i;
const variables = Object.fromEntries(Object.entries(process.env).filter(([name]) => INHERITED_VARIABLE.test(name)));
const gatewayPort = Number(variables.EVALLANES_GATEWAY_URL?.split(":").at(-1));
const allowedHosts = (variables.EVALLANES_ALLOW_HOSTS ?? "").split(" ").filter(Boolean).map(splitAuthority);
const listeningPorts = new Set();

/** The token of the current trial, in a process that runs several at once. */
export const trialToken = new AsyncLocalStorage();

function getToken() {
  return trialToken.getStore() ?? variables.EVALLANES_TOKEN;
}

function normalizeHost(host) {
  const name = host.toLowerCase().replace(/^\[|[\].]$/g, "");
  return ["127.0.0.1", "::1", "0.0.0.0", "::"].includes(name) ? "localhost" : name;
}

function splitAuthority(authority) {
  const [, host, port] = /^(.*?)(?::(\d+))?$/.exec(authority);
  return { host: normalizeHost(host), port: port && Number(port) };
}

/** Return whether connections to `host` and `port` bypass the gateway: `allow_hosts`, and the agent's own servers. */
function isDirect(host, port, rules = allowedHosts) {
  if (host === "localhost" && port === gatewayPort) return false;
  if (host === "localhost" && listeningPorts.has(port)) return true;
  return rules.some(
    (rule) =>
      (rule.host.startsWith("*.") ? host.endsWith(rule.host.slice(1)) : host === rule.host) &&
      (!rule.port || rule.port === port),
  );
}

function patchSockets() {
  const { connect } = net.Socket.prototype;
  // A wildcard may match a model server, so the gateway decides whether to relay the connection unread.
  const exactRules = allowedHosts.filter((rule) => !rule.host.startsWith("*"));
  net.Socket.prototype.connect = function (...args) {
    // `net.connect` passes its arguments as one normalized array.
    const values = Array.isArray(args[0]) ? args[0] : args;
    const options =
      typeof values[0] === "object" ? values[0] : { port: values[0], host: typeof values[1] === "string" && values[1] };
    const [host, port] = [normalizeHost(options?.host || "localhost"), Number(options?.port)];
    if (options?.path || !port || (host === "localhost" && port === gatewayPort) || isDirect(host, port, exactRules)) {
      return connect.apply(this, args);
    }
    const callback = values.findLast((value) => typeof value === "function");
    if (callback) this.once("connect", callback);
    if (this.destroyed) this._undestroy();
    this.connecting = true; // Writes are queued until the "connect" event.
    const name = options.host || "localhost";
    const authority = `${net.isIPv6(name) ? `[${name}]` : name}:${port}`;
    connectThroughGateway(this, options, { gatewayPort, token: getToken(), authority }).catch((error) =>
      this.destroy(error),
    );
    return this;
  };
  const { listen } = net.Server.prototype;
  net.Server.prototype.listen = function (...args) {
    this.prependOnceListener("listening", () => {
      const port = this.address()?.port;
      listeningPorts.add(port);
      this.once("close", () => listeningPorts.delete(port));
    });
    return listen.apply(this, args);
  };
}

/** A `ca` option replaces NODE_EXTRA_CA_CERTS, so the run's certificate authority is added to it. */
function patchCertificates() {
  const { createSecureContext } = tls;
  tls.createSecureContext = (options) =>
    createSecureContext(
      options?.ca && variables.EVALLANES_CA_FILE
        ? { ...options, ca: [options.ca, readFileSync(variables.EVALLANES_CA_FILE)].flat() }
        : options,
    );
}

/** A pooled connection may serve many trials, so each request names its trial in a header that the gateway removes. */
function patchRequests() {
  const needsToken = (authority, protocol) => {
    const { host, port } = splitAuthority(authority);
    return !isDirect(host, port || (protocol === "https:" ? 443 : 80));
  };
  subscribe("undici:request:create", ({ request }) => {
    const url = URL.canParse(request.origin) && new URL(request.origin);
    if (url && needsToken(url.host, url.protocol)) request.addHeader(TOKEN_HEADER, getToken());
  });
  subscribe("http.client.request.created", ({ request }) => {
    const authority = String(request.getHeader("host") ?? request.host);
    if (!request.headersSent && !request.socketPath && needsToken(authority, request.protocol)) {
      request.setHeader(TOKEN_HEADER, getToken());
    }
  });
}

/** Pass the gateway's variables to every child, even if its parent lists its variables, as the MCP SDK does. */
function patchChildProcesses() {
  const { spawn } = ChildProcess.prototype;
  ChildProcess.prototype.spawn = function (options) {
    const names = new Set(options.envPairs.map((pair) => pair.split("=", 1)[0]));
    const missing = Object.entries(variables).filter(([name]) => !names.has(name));
    options.envPairs = [...options.envPairs, ...missing.map((entry) => entry.join("="))].map((pair) =>
      pair.replaceAll(variables.EVALLANES_TOKEN, getToken()),
    );
    return spawn.call(this, options);
  };
}

if (gatewayPort >= 0) {
  patchSockets();
  patchCertificates();
  patchRequests();
  patchChildProcesses();
}
