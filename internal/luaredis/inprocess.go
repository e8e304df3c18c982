package luaredis

// InProcess tells package redisstore that this client is itself the one server, so
// there is no proxy to look for and no pool of connections to ask about.
func (*Server) InProcess() {}
