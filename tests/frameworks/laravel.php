<?php

// Laravel's cache, with the prefixes and the database that a new application's configuration gives it.

declare(strict_types=1);

use Illuminate\Cache\RedisStore;
use Illuminate\Cache\Repository;
use Illuminate\Redis\RedisManager;

require 'Illuminate/Cache/autoload.php';
require 'Illuminate/Redis/autoload.php';
require __DIR__ . '/requests.php';

$redis = new RedisManager(null, 'phpredis', [
    'options' => ['prefix' => 'laravel_database_'],
    'cache' => ['host' => '127.0.0.1', 'port' => getenv('REDIS_PORT'), 'database' => 1],
]);
$cache = new Repository(new RedisStore($redis, 'laravel_cache', 'cache'));

// Laravel keeps a session in the cache, under its bare ID.
$session = 'Yx3kq8VbT0mZr5LwJ7nC2dHs9FgA4uEp6RiO1tKe';
$cache->put($session, 'logged in', 7200);

serve(
    fn (): mixed => $cache->get($session),
    fn (string $case, string $shop): string => $cache->remember("shop:$shop", ttl($shop), fn () => build($shop)),
    fn (string $case, string $shop): bool => $cache->forget("shop:$shop"),
);
