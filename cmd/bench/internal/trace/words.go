package trace

import "strings"

// maxWords is more than any format has, and bounds the work on a line that is in none.
const maxWords = 256

// words appends a line's words, none of which is empty. Text in quotes or in brackets is one
// word, with its marks. Apache writes a quote within quotes as \".
func words(all []string, line string) []string {
	for len(all) < maxWords {
		if line = strings.TrimLeft(line, " \t"); line == "" {
			break
		}
		end := enclosed(line)
		for end < len(line) && line[end] != ' ' && line[end] != '\t' {
			end++
		}
		all, line = append(all, line[:end]), line[end:]
	}
	return all
}

// enclosed returns the length of the quoted or bracketed text at the front of s, or 0.
func enclosed(s string) int {
	switch s[0] {
	case '[':
		if i := 1 + strings.IndexAny(s[1:], "[]"); s[i] == ']' {
			return i + 1
		}
	case '"':
		for i := 1; i < len(s); i++ {
			switch s[i] {
			case '\\':
				i++
			case '"':
				return i + 1
			}
		}
	}
	return 0
}

// A wordList answers for any place, as if empty words followed its last.
type wordList []string

func (w wordList) at(i int) string {
	if i < len(w) {
		return w[i]
	}
	return ""
}

func (w wordList) between(i int, first, last byte) bool {
	s := w.at(i)
	return len(s) >= 2 && s[0] == first && s[len(s)-1] == last
}

func (w wordList) quoted(i int) bool    { return w.between(i, '"', '"') }
func (w wordList) bracketed(i int) bool { return w.between(i, '[', ']') }
func (w wordList) whole(i int) bool     { return isDigits(w.at(i)) }

// inside returns the text within a word's quotes or brackets, or "" if it has none.
func (w wordList) inside(i int) string {
	if !w.quoted(i) && !w.bracketed(i) {
		return ""
	}
	return w[i][1 : len(w[i])-1]
}

func isDigits(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }
