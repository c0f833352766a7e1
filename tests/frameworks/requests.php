<?php

// Stands in for a web server. A PHP process serves one request at a time.

declare(strict_types=1);

function ttl(string $shop): int
{
    return (int) $shop < 1000 ? 3 : 600;
}

function build(string $shop): string
{
    return @file_get_contents(getenv('ORIGIN_URL') . "/$shop") ?: throw new OutOfBoundsException('no such shop');
}

/**
 * @param callable(): mixed $readSession
 * @param callable(string, string): string $read takes the case and the shop
 * @param callable(string, string): mixed $delete takes the same
 */
function serve(callable $readSession, callable $read, callable $delete): void
{
    while (($line = fgets(STDIN)) !== false) {
        [$tag, $case, $shop] = explode(' ', trim($line));
        try {
            $readSession() ?: throw new RuntimeException('the session is gone');
            if (str_starts_with($case, 'delete-')) {
                $delete(substr($case, strlen('delete-')), $shop);
                echo "$tag deleted\n";
            } else {
                echo "$tag {$read($case, $shop)}\n";
            }
        } catch (OutOfBoundsException) {
            echo "$tag none\n";
        } catch (Exception $error) {
            echo "$tag failed: {$error->getMessage()}\n";
        }
    }
}
