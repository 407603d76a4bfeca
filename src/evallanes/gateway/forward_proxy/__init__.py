"""The gateway as a forward proxy, which receives the traffic that an agent addresses to other servers."""
