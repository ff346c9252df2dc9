#include "cli/arguments.hpp"

#include <CLI/CLI.hpp>

#include "cli/output.hpp"
#include "protocol/text.hpp"

namespace tstore::cli {
namespace {

// CLI11 takes "[a,b]" for a list and gives "{}", "%%" and "++" meanings, but here they are keys.
// Such a word gets a NUL, which no argument can hold, for as long as it is being parsed.
std::string shield(std::string word) {
  if (word.find_first_of("[{%+") == 0) word.push_back('\0');
  return word;
}

void unshield(std::string& word) {
  if (word.ends_with('\0')) word.pop_back();
}

void describe(CLI::App& app, Arguments& arguments) {
  app.set_version_flag("--version", "tsctl " TSTORE_VERSION);
  app.add_option("-s,--socket", arguments.socket,
                 "The daemon's socket; by default $TSTORE_SOCKET, else the usual places")
      ->type_name("PATH");
  app.require_subcommand(0, 1);
  app.fallthrough();
  app.footer(
      "Exit status: 0 done, 1 bad file or other failure, 2 bad usage, 3 no such key,\n"
      "4 key exists, 5 store full, 6 no daemon, 7 access denied.");

  const auto add = [&](const char* name, Command command, const char* description) {
    return app.add_subcommand(name, description)->callback([&arguments, command] {
      arguments.command = command;
    });
  };
  const auto operand = [](CLI::App* command, const char* name, auto& value, const char* help) {
    return command->add_option(name, value, help)->type_name("")->required();
  };

  CLI::App* load = add("load", cli::load, "Put a checkpoint or an array into the store");
  operand(load, "KEY", arguments.key, "The new object's key");
  operand(load, "FILE_OR_FOLDER", arguments.path,
          "A .safetensors or .npy file, or a checkpoint's folder or index");

  CLI::App* save = add("save", cli::save, "Write an object to a safetensors file");
  operand(save, "KEY", arguments.key, "The object's key");
  operand(save, "FILE", arguments.path, "The file to create or replace");

  CLI::App* list = add("ls", cli::list, "List objects, sorted by key");
  operand(list, "PREFIX", arguments.key, "Only keys that start with this")->required(false);

  CLI::App* info = add("info", cli::info, "Show an object's metadata and tensors");
  operand(info, "KEY", arguments.key, "The object's key");

  CLI::App* remove = add("rm", cli::remove, "Remove objects; readers keep what they hold");
  operand(remove, "KEY", arguments.keys, "The objects' keys");

  CLI::App* stats = add("stats", cli::stats, "Show the store's memory, objects and clients");

  for (CLI::App* command : {list, info, stats}) {
    command->add_flag("--json", arguments.json, "Print JSON");
  }
}

}  // namespace

std::variant<Arguments, Exit> parse_arguments(std::span<char* const> words) {
  Arguments arguments;
  CLI::App app("Loads, saves and inspects the objects in a running tensorstored.", "tsctl");
  describe(app, arguments);

  std::vector<std::string> reversed;
  reversed.reserve(words.size());
  for (auto word = words.rbegin(); word != words.rend(); ++word) reversed.push_back(shield(*word));
  try {
    app.parse(reversed);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return Exit::success;
  } catch (const CLI::ParseError& error) {
    complain(protocol::escape(error.what()) + "; see tsctl --help");
    return Exit::usage;
  }
  if (arguments.command == nullptr) {
    std::fputs(app.help().c_str(), stderr);
    return Exit::usage;
  }

  for (std::string* word : {&arguments.socket, &arguments.key, &arguments.path}) unshield(*word);
  for (std::string& key : arguments.keys) unshield(key);
  return arguments;
}

}  // namespace tstore::cli
