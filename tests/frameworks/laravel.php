<?php

// Laravel's cache, with the prefixes and the database that a new application's configuration gives it.

declare(strict_types=1);

use Illuminate\Cache\RedisStore;
use Illuminate\Cache\Repository;
use Illuminate\Redis\RedisManager;

require 'Illuminate/Cache/autoload.php';
require 'Illuminate/Redis/autoload.php';

$redis = new RedisManager(null, 'phpredis', [
    'options' => ['prefix' => 'laravel_database_'],
    'cache' => ['host' => '127.0.0.1', 'port' => getenv('REDIS_PORT'), 'database' => 1],
]);
$cache = new Repository(new RedisStore($redis, 'laravel_cache', 'cache'));

// A PHP process serves one request at a time.
while (($line = fgets(STDIN)) !== false) {
    [$tag, , $shop] = explode(' ', trim($line));
    $build = fn (): string => file_get_contents(getenv('ORIGIN_URL') . "/$shop");
    echo "$tag {$cache->remember("shop:$shop", (int) getenv('TTL'), $build)}\n";
}
