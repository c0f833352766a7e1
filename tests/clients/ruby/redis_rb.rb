# frozen_string_literal: true

require 'redis'

# Replies take this encoding, which would otherwise follow the locale.
Encoding.default_external = Encoding::UTF_8

def expect(expected, actual)
  raise "expected #{expected.inspect}, got #{actual.inspect}" unless actual == expected
end

def check_pipeline(client)
  replies = client.pipelined do |pipeline|
    pipeline.set('visits', 1)
    pipeline.get('shop:2')
    pipeline.incr('visits')
    pipeline.get('shop:3')
  end
  expect ['OK', 'café 2', 2, 'café 3'], replies
end

def check_transaction(client)
  replies = client.multi do |transaction|
    transaction.set('shop:1', 'bar')
    transaction.append('shop:1', '!')
    transaction.get('shop:1')
  end
  expect ['OK', 4, 'bar!'], replies
end

def check_subscription(client, subscriber)
  received = []
  subscriber.subscribe('news') do |on|
    on.subscribe { expect 1, client.publish('news', 'open') }
    on.message do |*message|
      received << message
      subscriber.unsubscribe
    end
  end
  expect [%w[news open]], received
end

def increment(client, key)
  client.incr(key)
rescue Redis::CommandError => e
  "error reply: #{e.message}"
rescue Redis::BaseConnectionError => e
  "no connection: #{e.message}"
end

mode, port = ARGV
client, subscriber = Array.new(2) { Redis.new(url: "redis://127.0.0.1:#{port}") }

if mode == 'steps'
  expect ['café 1', 'café 1', nil], [client.get('shop:1'), client.get('shop:1'), client.get('shop:404')]
  check_pipeline(client)
  check_transaction(client)
  check_subscription(client, subscriber)
  puts Redis::VERSION
else
  $stdout.sync = true
  $stdin.each_line(chomp: true) { |key| puts increment(client, key) }
end
