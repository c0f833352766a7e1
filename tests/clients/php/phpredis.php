<?php

declare(strict_types=1);

function expect(mixed $expected, mixed $actual): void
{
    if ($actual !== $expected) {
        throw new UnexpectedValueException('expected ' . json_encode($expected) . ', got ' . json_encode($actual));
    }
}

function connect(int $port): Redis
{
    $client = new Redis();
    $client->connect('127.0.0.1', $port);
    return $client;
}

function steps(int $port): void
{
    $client = connect($port);
    expect(['café 1', 'café 1', false], [$client->get('shop:1'), $client->get('shop:1'), $client->get('shop:404')]);
    expect(
        [true, 'café 2', 2, 'café 3'],
        $client->pipeline()->set('visits', 1)->get('shop:2')->incr('visits')->get('shop:3')->exec(),
    );
    expect([true, 4, 'bar!'], $client->multi()->set('shop:1', 'bar')->append('shop:1', '!')->get('shop:1')->exec());

    $subscriber = proc_open([PHP_BINARY, __FILE__, 'subscribe', (string) $port], [1 => ['pipe', 'w']], $pipes);
    while ($client->publish('news', 'open') === 0) {
        usleep(10_000);
    }
    $received = fgets($pipes[1]);
    proc_terminate($subscriber);
    expect("news: open\n", $received);

    echo phpversion('redis'), "\n";
}

// subscribe() blocks and reports no confirmation, so this file runs again as the subscriber.
function subscribe(int $port): void
{
    connect($port)->subscribe(['news'], function (Redis $client, string $channel, string $message): void {
        echo "$channel: $message\n";
    });
}

function countKeys(int $port): void
{
    $client = null;
    while (($line = fgets(STDIN)) !== false) {
        try {
            $client ??= connect($port);
            echo $client->incr(trim($line)) ?: "error reply: {$client->getLastError()}", "\n";
        } catch (RedisException $error) {
            // phpredis gives a connection up for good, and an application's next request opens another.
            $client = null;
            echo "no connection: {$error->getMessage()}\n";
        }
    }
}

match ($argv[1]) {
    'steps' => steps((int) $argv[2]),
    'subscribe' => subscribe((int) $argv[2]),
    'count' => countKeys((int) $argv[2]),
};
