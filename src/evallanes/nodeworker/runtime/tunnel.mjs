// Connects a socket to a host through the gateway's CONNECT tunnel.

import { once } from "node:events";
import net from "node:net";

const LOOPBACK = "127.0.0.1";
const { connect } = net.Socket.prototype;

/** Return a socket to `authority` (host:port) through the gateway at `gatewayPort`, for the trial with `token`. */
async function openTunnel(gatewayPort, token, authority) {
  const tunnel = connect.call(new net.Socket({ allowHalfOpen: true }), { host: LOOPBACK, port: gatewayPort });
  tunnel.setNoDelay().write(`EVALLANES ${token}\r\nCONNECT ${authority} HTTP/1.1\r\nHost: ${authority}\r\n\r\n`);
  let head = "";
  while (!head.endsWith("\r\n\r\n")) {
    const byte = tunnel.read(1); // One byte at a time: a server's greeting may follow the response.
    if (byte) head += byte;
    else if (tunnel.readableEnded || tunnel.destroyed) break;
    else await Promise.race([once(tunnel, "readable"), once(tunnel, "end")]);
  }
  if (head.split(" ")[1] === "200") return tunnel;
  tunnel.destroy();
  const error = new Error(`evallanes: the gateway refused a connection to ${authority}`);
  throw Object.assign(error, { code: "ECONNREFUSED", syscall: "connect" });
}

/**
 * Connect `socket` with `options` to `authority`, through the gateway at `gatewayPort`, for the trial with `token`.
 *
 * A TLS socket cannot send a plain CONNECT request, so it connects to a single-use local relay instead.
 */
export async function connectThroughGateway(socket, options, { gatewayPort, token, authority }) {
  const tunnel = await openTunnel(gatewayPort, token, authority);
  const relay = net.createServer({ allowHalfOpen: true, noDelay: true }, (client) => {
    relay.close();
    // Only the agent's own socket decides whether the process is idle.
    client.unref().on("error", () => tunnel.destroy());
    tunnel.unref().on("error", () => client.resetAndDestroy());
    client.pipe(tunnel).pipe(client);
  });
  const closeTunnel = () => relay.listening && relay.close() && tunnel.destroy();
  tunnel.on("error", (error) => relay.listening && socket.destroy(error));
  // `exclusive`, because the workers of a cluster would otherwise share one port.
  await once(relay.listen({ host: LOOPBACK, port: 0, exclusive: true }), "listening");
  if (socket.destroyed) return closeTunnel();
  socket.once("error", closeTunnel);
  const { port } = relay.address();
  // `connect` resets the stream's state, which would discard an `end()` that the agent has called meanwhile.
  socket._undestroy = () => {};
  connect.call(socket, { ...options, host: LOOPBACK, port, family: 4, localAddress: undefined, signal: undefined });
  delete socket._undestroy;
}
