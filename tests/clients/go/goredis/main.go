// go-redis, as a plain or a cluster client.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/redis/go-redis/v9"

	"clients/internal/program"
)

func steps(ctx context.Context, client redis.UniversalClient) {
	for range 2 {
		program.Expect([]any{"café 1"}, program.Must(client.Get(ctx, "shop:1").Result()))
	}
	program.Expect([]any{redis.Nil}, client.Get(ctx, "shop:404").Err())

	pipeline := client.Pipeline()
	set, second := pipeline.Set(ctx, "visits", 1, 0), pipeline.Get(ctx, "shop:2")
	visits, third := pipeline.Incr(ctx, "visits"), pipeline.Get(ctx, "shop:3")
	program.Must(pipeline.Exec(ctx))
	program.Expect([]any{"OK", "café 2", int64(2), "café 3"}, set.Val(), second.Val(), visits.Val(), third.Val())

	transaction := client.TxPipeline()
	set = transaction.Set(ctx, "shop:1", "bar", 0)
	length, name := transaction.Append(ctx, "shop:1", "!"), transaction.Get(ctx, "shop:1")
	program.Must(transaction.Exec(ctx))
	program.Expect([]any{"OK", int64(4), "bar!"}, set.Val(), length.Val(), name.Val())

	subscriber := client.Subscribe(ctx, "news")
	subscribed := &redis.Subscription{Kind: "subscribe", Channel: "news", Count: 1}
	program.Expect([]any{subscribed}, program.Must(subscriber.Receive(ctx)))
	program.Expect([]any{int64(1)}, program.Must(client.Publish(ctx, "news", "open").Result()))
	program.Expect([]any{"open"}, program.Must(subscriber.ReceiveMessage(ctx)).Payload)

	fmt.Println(redis.Version())
}

func main() {
	ctx := context.Background()
	mode, address := program.Arguments()
	options := redis.UniversalOptions{Addrs: []string{address}, IsClusterMode: os.Args[1] == "cluster"}
	client := redis.NewUniversalClient(&options)
	if mode == "steps" {
		steps(ctx, client)
	} else {
		program.Count[redis.Error](func(key string) (int64, error) { return client.Incr(ctx, key).Result() })
	}
}
