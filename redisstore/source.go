package redisstore

import (
	"embed"
	"regexp"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var parts embed.FS

// source is the one script, and digest the name by which Redis caches it.
var (
	source = joinScript()
	digest = redis.NewScript(source).Hash()
)

// joinScript returns main.lua, with each include line replaced by the part that it names.
func joinScript() string {
	read := func(name string) string {
		text, err := parts.ReadFile("lua/" + name)
		if err != nil {
			panic(err) // the parts are compiled in, so every test would show this
		}
		return string(text)
	}
	include := regexp.MustCompile(`--#include (\S+)`)
	return include.ReplaceAllStringFunc(read("main.lua"), func(line string) string {
		return read(include.FindStringSubmatch(line)[1])
	})
}
