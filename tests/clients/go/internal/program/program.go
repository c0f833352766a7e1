// Package program holds what the Go clients' programs have in common.
package program

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"reflect"
)

// Arguments returns the mode and the server's address.
func Arguments() (mode, address string) {
	last := len(os.Args) - 1
	return os.Args[last-1], "127.0.0.1:" + os.Args[last]
}

// Must ends the program on an error.
func Must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

// Expect ends the program unless the values are the expected ones.
func Expect(expected []any, actual ...any) {
	if !reflect.DeepEqual(expected, actual) {
		log.Panicf("expected %v, got %v", expected, actual)
	}
}

// Count increments each key on standard input. Reply is the library's type for an error that Redis sent.
func Count[Reply error](increment func(key string) (int64, error)) {
	for keys := bufio.NewScanner(os.Stdin); keys.Scan(); {
		switch number, err := increment(keys.Text()); err.(type) {
		case nil:
			fmt.Println(number)
		case Reply:
			fmt.Println("error reply:", err)
		default:
			fmt.Println("no connection:", err)
		}
	}
}
