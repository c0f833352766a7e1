// go-redis, under the import path that Debian packages.
package main

import (
	"fmt"
	"log"
	"os"
	"reflect"

	redis "gopkg.in/redis.v5"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func expect(expected []any, actual ...any) {
	if !reflect.DeepEqual(expected, actual) {
		log.Panicf("expected %v, got %v", expected, actual)
	}
}

func main() {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + os.Args[1]})

	expect([]any{"café 1", "café 1"}, must(client.Get("shop:1").Result()), must(client.Get("shop:1").Result()))
	expect([]any{redis.Nil}, client.Get("shop:404").Err())

	pipeline := client.Pipeline()
	set, second := pipeline.Set("visits", 1, 0), pipeline.Get("shop:2")
	visits, third := pipeline.Incr("visits"), pipeline.Get("shop:3")
	must(pipeline.Exec())
	expect([]any{"OK", "café 2", int64(2), "café 3"}, set.Val(), second.Val(), visits.Val(), third.Val())

	transaction := client.TxPipeline()
	set = transaction.Set("shop:1", "bar", 0)
	length, name := transaction.Append("shop:1", "!"), transaction.Get("shop:1")
	must(transaction.Exec())
	expect([]any{"OK", int64(4), "bar!"}, set.Val(), length.Val(), name.Val())

	subscriber := must(client.Subscribe("news"))
	expect([]any{&redis.Subscription{Kind: "subscribe", Channel: "news", Count: 1}}, must(subscriber.Receive()))
	expect([]any{int64(1)}, must(client.Publish("news", "open").Result()))
	expect([]any{"open"}, must(subscriber.ReceiveMessage()).Payload)

	// This release cannot report its own version, so the build supplies it.
	fmt.Println(version)
}

var version string
