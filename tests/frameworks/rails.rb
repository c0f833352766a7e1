# frozen_string_literal: true

# Rails's cache, as `config.cache_store = :redis_cache_store` sets it up, with a connection for each thread.

require 'active_record'
require 'active_support/cache'
require 'net/http'

# By default Rails takes an error for a miss, which would hide it.
CACHE = ActiveSupport::Cache.lookup_store(
  :redis_cache_store,
  url: "redis://127.0.0.1:#{ENV.fetch('REDIS_PORT')}", pool_size: 100,
  error_handler: ->(exception:, **) { raise exception }
)
ActiveRecord::Base.establish_connection(adapter: 'sqlite3', database: ENV.fetch('DATABASE', ':memory:'), pool: 100)

# Unlike `after_commit`, `after_save` runs inside the transaction.
class Shop < ActiveRecord::Base
  after_save do
    CACHE.delete("shops/#{id}")
    sleep 0.02 # This stands for the rest of the transaction's work.
  end
end

def build(shop)
  response = Net::HTTP.get_response(URI("#{ENV.fetch('ORIGIN_URL')}/#{shop}"))
  response.body if response.is_a?(Net::HTTPOK)
end

def query_name(shop)
  Shop.find(shop).name.tap { sleep 0.005 }
end

def cached(shop, &block)
  CACHE.fetch("shops/#{shop}", expires_in: Integer(shop) < 1000 ? 3 : 600, skip_nil: true, &block) || 'none'
end

def handle(request, shop)
  case request
  when 'fetch' then cached(shop) { build(shop) }
  when 'row' then cached(shop) { query_name(shop) }
  when 'rename' then Shop.find(shop).update!(name: 'new') && 'renamed'
  when 'delete-fetch' then CACHE.delete("shops/#{shop}") && 'deleted'
  end
end

CACHE.write('_session_id:visitor', 'logged in')
$stdout.sync = true
$stdin.each_line do |line|
  Thread.new(*line.split) do |tag, request, shop|
    CACHE.read('_session_id:visitor') or raise 'the session is gone'
    $stdout.write("#{tag} #{handle(request, shop)}\n")
  rescue StandardError => e
    $stdout.write("#{tag} failed: #{e.inspect}\n")
  ensure
    ActiveRecord::Base.clear_active_connections!
  end
end
