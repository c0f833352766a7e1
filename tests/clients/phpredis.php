<?php

declare(strict_types=1);

function expect(mixed $expected, mixed $actual): void
{
    if ($actual !== $expected) {
        throw new UnexpectedValueException(sprintf('expected %s, got %s', json_encode($expected), json_encode($actual)));
    }
}

function connect(int $port): Redis
{
    $client = new Redis();
    $client->connect('127.0.0.1', $port);
    return $client;
}

$port = (int) $argv[1];

// subscribe() blocks and reports no confirmation, so this file runs again as the subscriber.
if (($argv[2] ?? '') === 'subscribe') {
    connect($port)->subscribe(['news'], function (Redis $client, string $channel, string $message): void {
        echo "$channel: $message\n";
    });
    exit(1);
}

$client = connect($port);
expect(['café 1', 'café 1', false], [$client->get('shop:1'), $client->get('shop:1'), $client->get('shop:404')]);
expect(
    [true, 'café 2', 2, 'café 3'],
    $client->pipeline()->set('visits', 1)->get('shop:2')->incr('visits')->get('shop:3')->exec(),
);
expect([true, 4, 'bar!'], $client->multi()->set('shop:1', 'bar')->append('shop:1', '!')->get('shop:1')->exec());

$subscriber = proc_open([PHP_BINARY, __FILE__, (string) $port, 'subscribe'], [1 => ['pipe', 'w']], $pipes);
while ($client->publish('news', 'open') === 0) {
    usleep(10_000);
}
$received = fgets($pipes[1]);
proc_terminate($subscriber);
expect("news: open\n", $received);

echo phpversion('redis'), "\n";
