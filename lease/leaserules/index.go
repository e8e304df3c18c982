package leaserules

import (
	"math"
	"net/netip"
	"slices"
)

// An index finds the few rules that may match a request, without trying them all.
//
// A clue is something that a request must have for one value of a condition to hold:
// this whole path, a host with this ending, an address in this network. Each rule is
// filed under the clues of one of its conditions, the one that it shares with the fewest
// other rules. A request then costs one lookup for each kind and length of clue.
type index struct {
	attributes    []*attributeIndex
	unconditional []int // the rules that have no match, by position
}

type clue struct {
	attribute string
	place     place
	text      string
	network   netip.Prefix
}

// place is where in an attribute's value a clue stands.
type place uint8

const (
	whole place = iota
	atStart
	atEnd
	inNetwork
)

// An attributeIndex has the positions of the rules that are filed under one attribute.
type attributeIndex struct {
	attribute
	texts    [inNetwork]map[string][]int
	networks map[netip.Prefix][]int
	// lengths are those that the clues of each place have, in bytes or for networks in bits.
	lengths [inNetwork + 1][]int
}

func newIndex(rules []*Rule) index {
	sharers := map[clue]int{}
	for _, rule := range rules {
		for _, c := range rule.match {
			for _, choices := range c.clues() {
				for _, clue := range choices {
					sharers[clue]++
				}
			}
		}
	}
	var ix index
	byName := map[string]*attributeIndex{}
	for _, rule := range rules {
		if len(rule.match) == 0 {
			ix.unconditional = append(ix.unconditional, rule.position)
			continue
		}
		a, clues := rarestClues(rule.match, sharers)
		if byName[a.name] == nil {
			byName[a.name] = &attributeIndex{attribute: a, texts: [...]map[string][]int{{}, {}, {}}, networks: map[netip.Prefix][]int{}}
			ix.attributes = append(ix.attributes, byName[a.name])
		}
		for _, clue := range clues {
			byName[a.name].file(clue, rule.position)
		}
	}
	return ix
}

// clues returns, for each of the condition's values, the clues that it could be filed under.
func (c *condition) clues() (all [][]clue) {
	for _, network := range c.networks {
		all = append(all, []clue{{attribute: c.name, place: inNetwork, network: network}})
	}
	for _, p := range c.patterns {
		start := clue{attribute: c.name, place: atStart, text: p[0]}
		end := clue{attribute: c.name, place: atEnd, text: p[len(p)-1]}
		switch {
		case len(p) == 1:
			all = append(all, []clue{{attribute: c.name, place: whole, text: p[0]}})
		case end.text == "":
			all = append(all, []clue{start})
		case start.text == "":
			all = append(all, []clue{end})
		default:
			all = append(all, []clue{start, end})
		}
	}
	return all
}

// rarestClues picks the condition whose commonest clue has the fewest sharers.
func rarestClues(conditions []condition, sharers map[clue]int) (a attribute, rarest []clue) {
	fewest := math.MaxInt
	for _, c := range conditions {
		var clues []clue
		most := 0
		for _, choices := range c.clues() {
			choice := slices.MinFunc(choices, func(a, b clue) int { return sharers[a] - sharers[b] })
			clues, most = append(clues, choice), max(most, sharers[choice])
		}
		if most < fewest {
			a, rarest, fewest = c.attribute, clues, most
		}
	}
	return a, rarest
}

func (ix *attributeIndex) file(c clue, rule int) {
	length := len(c.text)
	if c.place == inNetwork {
		length = c.network.Bits()
		ix.networks[c.network] = append(ix.networks[c.network], rule)
	} else {
		ix.texts[c.place][c.text] = append(ix.texts[c.place][c.text], rule)
	}
	if at, found := slices.BinarySearch(ix.lengths[c.place], length); !found {
		ix.lengths[c.place] = slices.Insert(ix.lengths[c.place], at, length)
	}
}

// candidates returns the positions of all rules that may match, in order, using buffer's space.
func (ix *index) candidates(buffer []int, r *Request) []int {
	found := append(buffer[:0], ix.unconditional...)
	for _, a := range ix.attributes {
		found = a.appendCandidates(found, r)
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func (ix *attributeIndex) appendCandidates(found []int, r *Request) []int {
	if ix.kind == kindIP {
		for _, bits := range ix.lengths[inNetwork] {
			if network, err := r.ip.Prefix(bits); err == nil {
				found = append(found, ix.networks[network]...)
			}
		}
		return found
	}
	value := r.value(&ix.attribute)
	found = append(found, ix.texts[whole][value]...)
	for _, n := range ix.lengths[atStart] {
		if n <= len(value) {
			found = append(found, ix.texts[atStart][value[:n]]...)
		}
	}
	for _, n := range ix.lengths[atEnd] {
		if n <= len(value) {
			found = append(found, ix.texts[atEnd][value[len(value)-n:]]...)
		}
	}
	return found
}
