# frozen_string_literal: true

# Rails's cache, as `config.cache_store = :redis_cache_store` sets it up. An argument gives it a pool of that size.

require 'active_support'
require 'active_support/cache'
require 'net/http'

options = { url: "redis://127.0.0.1:#{ENV.fetch('REDIS_PORT')}" }
options[:pool_size] = Integer(ARGV.first) if ARGV.any?
cache = ActiveSupport::Cache.lookup_store(:redis_cache_store, options)

Thread.abort_on_exception = true
$stdout.sync = true
$stdin.each_line do |line|
  Thread.new(*line.split) do |tag, _case, shop|
    value = cache.fetch("shops/#{shop}", expires_in: Integer(ENV.fetch('TTL'))) do
      Net::HTTP.get(URI("#{ENV.fetch('ORIGIN_URL')}/#{shop}"))
    end
    $stdout.write("#{tag} #{value}\n")
  end
end
