package leasehttp

import "net/netip"

// ipv4Carriers are the IPv6 networks whose addresses stand for IPv4 clients.
// Grouped by /64, most would put all of their clients in one bucket, and 6to4
// would give each client 65,536 buckets.
//
// ISATAP is left out on purpose. Its IPv4 address stands in the half of an
// ordinary address that the client chooses, so anyone could claim any.
var ipv4Carriers = []struct {
	network netip.Prefix
	offset  int  // of the IPv4 address, in bytes
	invert  bool // whether its bits are stored inverted
}{
	{network: netip.MustParsePrefix("64:ff9b::/96"), offset: 12},            // NAT64
	{network: netip.MustParsePrefix("64:ff9b:1::/96"), offset: 12},          // NAT64 for local use
	{network: netip.MustParsePrefix("::ffff:0:0:0/96"), offset: 12},         // IPv4-translated
	{network: netip.MustParsePrefix("::/96"), offset: 12},                   // IPv4-compatible
	{network: netip.MustParsePrefix("2002::/16"), offset: 2},                // 6to4
	{network: netip.MustParsePrefix("2001::/32"), offset: 12, invert: true}, // Teredo
}

// localNAT64 is the network in which each operator decides where the IPv4
// address stands. Wherever that is, one IPv6 address is one client.
var localNAT64 = netip.MustParsePrefix("64:ff9b:1::/48")

// unwrapIPv4 returns the IPv4 client that addr stands for, or else addr.
func unwrapIPv4(addr netip.Addr) netip.Addr {
	if addr.Is4() || addr.IsLoopback() { // "::1" would read as the IPv4-compatible 0.0.0.1
		return addr
	}
	for _, carrier := range ipv4Carriers {
		if !carrier.network.Contains(addr) {
			continue
		}
		whole := addr.As16()
		ipv4 := [4]byte(whole[carrier.offset:])
		if carrier.invert {
			for i := range ipv4 {
				ipv4[i] = ^ipv4[i]
			}
		}
		return netip.AddrFrom4(ipv4)
	}
	return addr
}
