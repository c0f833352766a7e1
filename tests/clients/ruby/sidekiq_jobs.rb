# frozen_string_literal: true

require 'fileutils'
require 'sidekiq'

# Creates a file.
class Create
  include Sidekiq::Worker

  def perform(file)
    FileUtils.touch(file)
  end
end

# The worker is Sidekiq's own program, which loads this file again for the class above.
if $PROGRAM_NAME == __FILE__
  mode, port, file = ARGV
  ENV['REDIS_URL'] = "redis://127.0.0.1:#{port}"
  exec('sidekiq', '--require', __FILE__, out: :err) if mode == 'work'
  Redis.silence_deprecations = true
  Create.perform_async(file)
end
