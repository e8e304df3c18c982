// Package recipes holds the programs of docs/recipes.md. They are there to be
// copied, and are not an API.
//
// Each takes the store that the fleet shares, and the parts that a real service
// brings itself. The last of these runs the service, for example by calling
// http.ListenAndServe, and the limiters close when it returns.
package recipes
