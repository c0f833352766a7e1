<?php

// The commands that Drupal, Magento and WordPress send for a cache entry. None of their code runs here.

declare(strict_types=1);

require __DIR__ . '/requests.php';

function keyOf(string $case, string $shop): string
{
    return match ($case) {
        'drupal' => "drupal:entity:values:node:$shop",
        'magento', 'magento_lua' => "zc:k:69d_BLOCK_$shop",
        'wordpress' => "wp:posts:$shop",
    };
}

function load(Redis $redis, string $case, string $key): string|false
{
    return match ($case) {
        'drupal' => $redis->pipeline()->hGetAll($key)->exec()[0]['data'] ?? false,
        'magento', 'magento_lua' => $redis->hGet($key, 'd'),
        'wordpress' => $redis->mGet([$key])[0],
    };
}

function save(Redis $redis, string $case, string $key, string $value, int $ttl): void
{
    switch ($case) {
        case 'drupal':
            $redis->pipeline()->hMSet($key, ['data' => $value, 'valid' => 1])->expire($key, $ttl)->exec();
            break;
        case 'magento':
            // It reads the entry's earlier tags first.
            $redis->hGet($key, 't');
            $redis->pipeline()->multi()->hMSet($key, ['d' => $value, 't' => 'BLOCK_HTML'])->expire($key, $ttl)
                ->sAdd('zc:ti:BLOCK_HTML', $key)->exec()->exec();
            break;
        case 'magento_lua':
            // The script declares the tags as its keys, and puts the entry's key together from its arguments.
            $script = "local key = ARGV[1] .. ARGV[2]
                redis.call('HMSET', key, 'd', ARGV[3], 't', KEYS[1])
                redis.call('EXPIRE', key, ARGV[4])";
            $redis->eval($script, ['BLOCK_HTML', 'zc:k:', substr($key, strlen('zc:k:')), $value, $ttl], 1);
            break;
        case 'wordpress':
            $redis->set($key, $value, ['nx', 'ex' => $ttl]);
    }
}

function remove(Redis $redis, string $case, string $key): void
{
    if (str_starts_with($case, 'magento')) {
        $redis->hGet($key, 't');
        $redis->pipeline()->multi()->unlink($key)->sRem('zc:ti:BLOCK_HTML', $key)->exec()->exec();
    } else {
        $redis->del($key);
    }
}

$redis = new Redis();
$redis->connect('127.0.0.1', (int) getenv('REDIS_PORT'));
$redis->set('PHPREDIS_SESSION:visitor', 'logged in');

serve(
    fn (): mixed => $redis->get('PHPREDIS_SESSION:visitor'),
    function (string $case, string $shop) use ($redis): string {
        $value = load($redis, $case, keyOf($case, $shop));
        if ($value === false) {
            $value = build($shop);
            save($redis, $case, keyOf($case, $shop), $value, ttl($shop));
        }
        return $value;
    },
    fn (string $case, string $shop) => remove($redis, $case, keyOf($case, $shop)),
);
