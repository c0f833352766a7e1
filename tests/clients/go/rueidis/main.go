// rueidis, which finds out by itself whether the server is a Cluster, and tracks keys for a cache of its own.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/rueidis"

	"clients/internal/program"
)

func values(results []rueidis.RedisResult) (all []any) {
	for _, result := range results {
		all = append(all, program.Must(result.ToAny()))
	}
	return all
}

func steps(ctx context.Context, client rueidis.Client) {
	get := func(key string) rueidis.Completed { return client.B().Get().Key(key).Build() }
	set := func(key, value string) rueidis.Completed { return client.B().Set().Key(key).Value(value).Build() }

	for range 2 {
		program.Expect([]any{"café 1"}, program.Must(client.Do(ctx, get("shop:1")).ToString()))
	}
	program.Expect([]any{rueidis.Nil}, client.Do(ctx, get("shop:404")).Error())

	visit := client.B().Incr().Key("visits").Build()
	pipelined := client.DoMulti(ctx, set("visits", "1"), get("shop:2"), visit, get("shop:3"))
	program.Expect([]any{"OK", "café 2", int64(2), "café 3"}, values(pipelined)...)

	dedicated, release := client.Dedicate()
	exclaim := client.B().Append().Key("shop:1").Value("!").Build()
	multi, exec := client.B().Multi().Build(), client.B().Exec().Build()
	transacted := dedicated.DoMulti(ctx, multi, set("shop:1", "bar"), exclaim, get("shop:1"), exec)
	program.Expect([]any{[]any{"OK", int64(4), "bar!"}}, values(transacted)[4])
	release()

	cached := func() rueidis.RedisResult {
		return client.DoCache(ctx, client.B().Get().Key("shop:2").Cache(), time.Hour)
	}
	program.Expect([]any{"café 2", true}, program.Must(cached().ToString()), cached().IsCacheHit())
	program.Must(client.Do(ctx, set("shop:2", "renamed")).ToString())
	for program.Must(cached().ToString()) != "renamed" {
		time.Sleep(10 * time.Millisecond)
	}

	messages := make(chan string, 1)
	subscriber, _ := client.Dedicate()
	subscriber.SetPubSubHooks(rueidis.PubSubHooks{OnMessage: func(m rueidis.PubSubMessage) { messages <- m.Message }})
	program.Expect([]any{nil}, subscriber.Do(ctx, client.B().Subscribe().Channel("news").Build()).Error())
	publish := client.B().Publish().Channel("news").Message("open").Build()
	program.Expect([]any{int64(1)}, program.Must(client.Do(ctx, publish).AsInt64()))
	program.Expect([]any{"open"}, <-messages)

	fmt.Println(rueidis.LibVer)
}

func main() {
	ctx := context.Background()
	mode, address := program.Arguments()
	client := program.Must(rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{address}}))
	if mode == "steps" {
		steps(ctx, client)
	} else {
		program.Count[*rueidis.RedisError](func(key string) (int64, error) {
			return client.Do(ctx, client.B().Incr().Key(key).Build()).AsInt64()
		})
	}
}
