package protocol

// NodeReport is what a process tells the console, about once a second. It has nothing to do
// with any bucket. Package reports writes and reads its texts, and the store only keeps them.
type NodeReport struct {
	// Node names the sender.
	Node string
	// Status replaces the node's last one.
	Status []byte
	// Step replaces the earlier text of the same StepNumber. The store keeps the latest steps.
	Step       []byte
	StepNumber int64
	// Files, unless it is nil, replaces the node's rules files.
	Files []byte
	// Enlist asks the store to renew the node's place in the list of nodes.
	Enlist bool

	// Fresh is set by the store if it had nothing of the node, so that Files must be sent again.
	Fresh bool
}
